"""FedML's benchmark shape on Fashion-MNIST, under `fleet simulate` and as plain NumPy."""

import argparse
import os
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.common import FULL_FASHION_MNIST, train
from meadow.data.arrays import Array
from meadow.data.options import Reading
from meadow.data.partition import divide
from meadow.data.prepare import prepare
from meadow.runs.checkpoints import load_checkpoint
from meadow.runs.folder import device_names
from meadow.settings import Partition

DEVICES, SAMPLED, BATCH, RATE, ROUNDS = 1000, 10, 10, 0.03, 100
PARTITION = Partition(scheme="shards", labels=2, sizes="power_law")
SHOWN = (1, 5, 10, 20, 40, 60, 80, 100)


class Memory(threading.Thread):
    """Samples the peak memory of all of this process's descendants together, with each shared page counted once."""

    peak = 0

    def run(self) -> None:
        while True:
            total = 0
            for process in psutil.Process(os.getpid()).children(recursive=True):
                with suppress(psutil.Error):
                    total += process.memory_full_info().pss
            self.peak = max(self.peak, total)
            time.sleep(2)


def in_numpy(data: Path, folder: Path, lines: list[dict[str, Any]]) -> list[float]:
    """Return each round's accuracy of FedAvg in plain NumPy.

    It has the run's shares, first weights and choice of devices, but shuffles in its own way.
    """
    whole, names = prepare(data, folder / "cache", Reading()), device_names(DEVICES)
    shares = dict(zip(names, divide(whole, list(map(Path, names)), PARTITION, 0), strict=True))
    (x, y), (x_test, y_test) = ((np.load(part.x).reshape(-1, 784), np.load(part.y)) for part in whole.parts.values())
    weights = load_checkpoint(folder / "run/inputs/initial.npz").weights.reshape(785, 10)
    random, curve = np.random.default_rng(0), []

    def with_ones(pixels: Array) -> Array:
        return np.c_[pixels / 255, np.ones(len(pixels))]

    def trained(weights: Array, rows: Array) -> Array:
        for batch in np.split(random.permutation(rows), range(BATCH, len(rows), BATCH)):
            scores = np.exp((inputs := with_ones(x[batch])) @ weights)
            errors = scores / scores.sum(1, keepdims=True) - np.eye(10)[y[batch]]
            weights = weights - RATE * inputs.T @ errors / len(batch)
        return weights

    def rows_of(line: dict[str, Any], op: str, part: str) -> list[Array]:
        return [shares[name].parts[part].rows for name, each in line["devices"].items() if "examples" in each[op]]

    for line in lines:
        held, tested = rows_of(line, "train", "train"), np.concatenate(rows_of(line, "evaluate", "test"))
        weights = np.average([trained(weights, rows) for rows in held], axis=0, weights=list(map(len, held)))
        curve.append(float(np.mean((with_ones(x_test[tested]) @ weights).argmax(1) == y_test[tested])))
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", type=Path, default=FULL_FASHION_MNIST, help="Fashion-MNIST's IDX files")
    data = parser.parse_args().full.absolute()
    job = {"data": data, "model": "logistic", "partition": PARTITION.model_dump_json(), "fraction": SAMPLED / DEVICES}
    job |= {"batch_size": BATCH, "optimizer": "sgd", "learning_rate": RATE, "rounds": ROUNDS}
    with tempfile.TemporaryDirectory() as folder:
        (memory := Memory(daemon=True)).start()
        started = time.monotonic()
        _, lines = train(["simulate"], Path(folder, "run"), DEVICES, **job)
        print(
            f"{time.monotonic() - started:.0f} s, {memory.peak / 1e9:.2f} GB, round 1 after {lines[0]['seconds']:.0f} s"
        )
        curves = {
            "Meadow": [line["metrics"]["accuracy"] for line in lines],
            "NumPy": in_numpy(data, Path(folder), lines),
        }
    print(f"| Round | {' | '.join(map(str, SHOWN))} | Mean of the last 20 |")
    for name, curve in curves.items():
        print(f"| {name} | {' | '.join(f'{curve[number - 1]:.3f}' for number in SHOWN)} | {np.mean(curve[-20:]):.3f} |")


if __name__ == "__main__":
    main()
