"""100 simulated devices with `cnn`, under `fleet simulate` and in a stock Flower simulation."""

import json
import os
import subprocess
import sys
import time

import numpy as np

from benchmarks.common import FULL_FASHION_MNIST, scratch, train, write_shares
from benchmarks.speed.figures import spread, table

DEVICES, FRACTION, ROUNDS = 100, 0.1, 10
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}

Result = tuple[float, list[float], float]  # total seconds, each round's seconds except the first and last, accuracy


def meadow() -> Result:
    job = {"data": FULL_FASHION_MNIST, "fraction": FRACTION, "evaluate_fraction": FRACTION, "batch_size": 128}
    with scratch() as folder:
        started = time.monotonic()
        record, lines = train(["simulate"], folder / "run", DEVICES, rounds=ROUNDS, **job)
        return time.monotonic() - started, [line["seconds"] for line in lines[1:-1]], record["metrics"]["accuracy"]


def stock_flower() -> Result:
    with scratch() as folder:
        write_shares(folder, DEVICES, 60_000 // DEVICES, 10_000 // DEVICES)
        command = [sys.executable, "-m", "benchmarks.peers.stock_simulation", folder, DEVICES, FRACTION, ROUNDS]
        started = time.monotonic()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | ON_LOOPBACK)
        seconds = time.monotonic() - started
    printed = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"ends"')]
    if not printed:
        raise RuntimeError(done.stderr[-3000:])
    return seconds, list(np.diff(printed[0]["ends"][1:-1])), printed[0]["accuracy"]


def measure(repeats: int) -> str:
    contenders = {"`fleet simulate`": meadow, "Stock": stock_flower}
    found: dict[str, list[Result]] = {name: [] for name in contenders}
    for name, contender in [*contenders.items()] * repeats:
        found[name].append(contender())
    rows = []
    for name, results in found.items():
        whole, rounds, accuracy = zip(*results, strict=True)
        rows.append([name, spread(whole, 0), spread([each for run in rounds for each in run]), spread(accuracy, 3)])
    return table(["", "Seconds in all", "Seconds a round", "Accuracy"], *rows)
