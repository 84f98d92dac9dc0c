"""The reference job in processes that stay warm: `server ADDRESS`, `client ADDRESS DATA`, or `alone DATA...`.

`server` and `alone` print the seconds of each round as JSON.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import flwr
import numpy as np
import tensorflow as tf

from benchmarks.peers.stock_app.stock_job import BATCH_SIZE, build_model, examples

ROUNDS = 5


class Client(flwr.client.NumPyClient):
    def __init__(self, data: str) -> None:
        self.model, self.train, self.test = build_model(), examples(data, "train"), examples(data, "test")

    def get_parameters(self, config: Any) -> Any:
        return self.model.get_weights()

    def fit(self, parameters: Any, config: Any) -> Any:
        self.model.set_weights(parameters)
        self.model.fit(*self.train, batch_size=BATCH_SIZE, verbose=0)
        return self.model.get_weights(), len(self.train[0]), {}

    def evaluate(self, parameters: Any, config: Any) -> Any:
        self.model.set_weights(parameters)
        return self.model.evaluate(*self.test, batch_size=BATCH_SIZE, verbose=0)[0], len(self.test[0]), {}


def server(address: str) -> None:
    ends: list[float] = []

    def note(_: object) -> dict[str, float]:
        ends.append(time.monotonic())
        return {}

    strategy = flwr.server.strategy.FedAvg(evaluate_metrics_aggregation_fn=note)
    flwr.server.start_server(server_address=address, config=flwr.server.ServerConfig(ROUNDS), strategy=strategy)
    print(json.dumps({"start_server": np.diff(ends).tolist()}))


def client(address: str, data: str) -> None:
    flwr.client.start_client(server_address=address, client=Client(data).to_client())


def alone(*data: str) -> None:
    """Time every device's steps in one process, one device after the other, with all the cores."""
    model, seconds = build_model(), {}
    parts = [(examples(each, "train"), examples(each, "test")) for each in data]

    def by_batch(step: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        return lambda x, y: [
            step(x[at : at + BATCH_SIZE], y[at : at + BATCH_SIZE]) for at in range(0, len(x), BATCH_SIZE)
        ]

    def in_graph(step: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
        @tf.function
        def loop(x: Any, y: Any) -> None:
            for at in tf.range(0, len(x), BATCH_SIZE):
                step((x[at : at + BATCH_SIZE], y[at : at + BATCH_SIZE]))

        return loop

    options = {"batch_size": BATCH_SIZE, "verbose": 0}
    ways = {
        "fit": (lambda x, y: model.fit(x, y, **options), lambda x, y: model.evaluate(x, y, **options)),
        "train_on_batch": (by_batch(model.train_on_batch), by_batch(model.test_on_batch)),
        "one traced loop": (in_graph(model.train_step), in_graph(model.test_step)),
    }
    for name, (train, evaluate) in ways.items():
        ends = []
        for _ in range(ROUNDS):
            for training, test in parts:
                train(*training)
                evaluate(*test)
            ends.append(time.monotonic())
        seconds[name] = np.diff(ends).tolist()
    print(json.dumps(seconds))


if __name__ == "__main__":
    {"server": server, "client": client, "alone": alone}[sys.argv[1]](*sys.argv[2:])
