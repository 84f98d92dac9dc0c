"""FedAvg on one flat array of the `cnn`'s size, for nodes that train nothing."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

WEIGHTS = 34_826

client = ClientApp()
server = ServerApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    answers = [0]

    def count(replies: list[RecordDict], _: str) -> MetricRecord:
        answers.append(len(replies))
        return MetricRecord()

    def note(*_: object) -> None:
        with Path(context.run_config["lines"]).open("a") as lines:
            print(json.dumps({"time": time.time(), "answers": answers[-1]}), file=lines)

    start = ArrayRecord([np.random.default_rng(0).random(WEIGHTS, "float32")])
    strategy = FedAvg(fraction_evaluate=0, train_metrics_aggr_fn=count)
    strategy.start(grid, start, int(context.run_config["rounds"]), evaluate_fn=note)
