"""30 and 300 authenticated nodes that train nothing: what the transport and the server cost."""

import time
from pathlib import Path

import numpy as np

from benchmarks.common import scratch
from benchmarks.peers.stock import ROUND_LIMIT, RunFailedError, stock
from benchmarks.rig import rig
from benchmarks.speed.figures import cpu_seconds, spread, table
from meadow.process.children import Child

SIZES = (30, 300)
STOCK_FLEETS = ((30, 3), (300, 3), (300, 10))  # nodes, and seconds between polls. A SuperNode waits 3 s
ROUNDS, STOCK_ROUNDS = 8, 2
IDLE_SECONDS = 15

Row = list[object]


def meadow(folder: Path, count: int) -> Row:
    with rig(folder) as fleet:
        fleet.add_swarm(count, [28, 28])
        idle, spent = _idle_load(fleet.server), []
        run = fleet.train(lambda *_: spent.append(cpu_seconds(fleet.server)), rounds=ROUNDS + 2, evaluate_fraction=0)
    lines = run.read_rounds()
    failed = sum("left_out" in device["train"] for line in lines for device in line["devices"].values())
    seconds, cpu = [line["seconds"] for line in lines[1 : ROUNDS + 1]], (spent[ROUNDS] - spent[0]) / ROUNDS
    return [f"Meadow, {count}", spread(seconds), f"{cpu:.2f}", failed, idle]


def stock_flower(folder: Path, count: int, pause: float) -> Row:
    title = f"Stock, {count}, polling every {pause} s"
    with stock(folder) as fleet:
        fleet.add_swarm(count, pause)
        idle, spent = _idle_load(fleet.server), []
        try:
            lines = fleet.train("trivial_app", STOCK_ROUNDS, lambda: spent.append(cpu_seconds(fleet.server)))
        except TimeoutError:
            return [title, f"Round {len(spent)} had not ended after {ROUND_LIMIT} s", "", "", idle]
        except RunFailedError as error:
            return [title, f'The run failed in round {len(spent)}: "{error}"', "", "", idle]
    failed = sum(count - line["answers"] for line in lines[1:])
    seconds = np.diff([line["time"] for line in lines])
    return [title, spread(list(seconds), 1), f"{spent[1] - spent[0]:.1f}", failed, idle]


def measure(repeats: int) -> str:
    rows = []
    for count in SIZES:
        with scratch() as folder:
            rows.append(meadow(folder, count))
    for count, pause in STOCK_FLEETS:
        with scratch() as folder:
            rows.append(stock_flower(folder, count, pause))
    return table(
        ["Nodes", "Seconds a round", "Server's CPU seconds a round", "Answers lost", "Idle load on a core"], *rows
    )


def _idle_load(server: Child) -> str:
    time.sleep(3)
    before = cpu_seconds(server)
    time.sleep(IDLE_SECONDS)
    return f"{(cpu_seconds(server) - before) / IDLE_SECONDS:.0%}"
