"""Simulates the ordinary Flower app, and prints when each round ended. Arguments: SHARES DEVICES FRACTION ROUNDS."""

import json
import sys
import time
from pathlib import Path

from flwr.app import ArrayRecord, Context, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks.peers.stock_app import stock_job


def main(shares: str, devices: str, fraction: str, rounds: str) -> None:
    def with_its_share(message: Message, context: Context, handle: ClientAppCallable) -> Message:
        context.node_config["data"] = str(Path(shares, f"{context.node_config['partition-id']}.npz"))
        return handle(message, context)

    client, server, ends = ClientApp(mods=[with_its_share]), ServerApp(), []
    client.train()(stock_job.train)
    client.evaluate()(stock_job.evaluate)

    @server.main()
    def train(grid: Grid, context: Context) -> None:
        strategy = FedAvg(float(fraction), float(fraction), min_available_nodes=int(devices))
        start = ArrayRecord(stock_job.build_model().get_weights())
        result = strategy.start(grid, start, int(rounds), evaluate_fn=lambda *_: ends.append(time.time()))
        print(json.dumps({"ends": ends, "accuracy": result.evaluate_metrics_clientapp[int(rounds)]["accuracy"]}))

    run_simulation(server, client, int(devices), backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}})


if __name__ == "__main__":
    main(*sys.argv[1:])
