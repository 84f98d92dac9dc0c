"""Time to an accuracy of 0.80 when one of four devices is five times slower, and holds over half of two classes."""

import itertools
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks.common import full_fashion_mnist, scratch
from benchmarks.rig import Rig, rig
from benchmarks.speed.figures import member, spread, table
from meadow.runs.folder import RunFolder

SPEEDS = {"fast-1": 5, "fast-2": 5, "fast-3": 5, "slow": 1}
SLICE = 0.004  # seconds, for each unit of speed
EXAMPLES = {"train": 6000, "test": 1000}
ITS_CLASSES = (2, 4)  # pullovers and coats
GOAL, MOST_ROUNDS, SEEDS = 0.80, 40, (0, 1, 2)


def write_shares(folder: Path) -> dict[str, Path]:
    whole, shares = full_fashion_mnist(), {name: {} for name in SPEEDS}
    for part, count in EXAMPLES.items():
        x, y = whole[f"x_{part}"][:count], whole[f"y_{part}"][:count]
        its = np.flatnonzero(np.isin(y, ITS_CLASSES))[::2]
        for name, rows in zip(SPEEDS, np.split(np.r_[np.setdiff1d(np.arange(count), its), its], 4), strict=True):
            shares[name] |= {f"x_{part}": x[rows], f"y_{part}": y[rows]}
    for name, arrays in shares.items():
        np.savez(folder / name, **arrays)
    return {name: folder / f"{name}.npz" for name in shares}


@contextmanager
def taking_turns(trainers: dict[str, psutil.Process]) -> Iterator[None]:
    """Let the trainers run in turn. Each is stopped outside its time slice, so none speeds up when others finish."""
    done = threading.Event()

    def rotate() -> None:
        for name in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(trainers)):
            trainers[name].send_signal(signal.SIGCONT)
            time.sleep(SLICE * SPEEDS[name])
            trainers[name].send_signal(signal.SIGSTOP)

    (thread := threading.Thread(target=rotate)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        for trainer in trainers.values():
            trainer.send_signal(signal.SIGCONT)


def reach_goal(fleet: Rig, **settings: object) -> list[dict]:
    """Train, and return the rounds' lines up to the first that reaches the GOAL accuracy."""

    def reached(run: RunFolder, number: int) -> bool:
        return run.read_rounds()[number - 1]["metrics"]["accuracy"] >= GOAL

    lines = fleet.train(reached, rounds=MOST_ROUNDS, **settings).read_rounds()
    return lines[: next(line["round"] for line in lines if line["metrics"]["accuracy"] >= GOAL)]


def row(title: str, runs: list[list[dict]]) -> list[object]:
    # Start-up is left out: the first round counts as the mean of the others.
    seconds = [sum(line["seconds"] for line in lines[1:]) * len(lines) / (len(lines) - 1) for lines in runs]
    done = [line["devices"]["slow"]["train"].get("done", 1) for lines in runs for line in lines[1:]]
    its = [lines[-1]["devices"]["slow"]["evaluate"]["metrics"]["accuracy"] for lines in runs]
    return [title, spread(seconds, 1), spread(list(map(len, runs)), 0), f"{median(done):.0%}", spread(its)]


def measure(repeats: int) -> str:
    with scratch() as folder, rig(folder) as fleet:
        nodes = {name: fleet.add_device(name, share) for name, share in write_shares(folder).items()}
        fleet.train(rounds=1)  # a warm-up, which loads TensorFlow
        with taking_turns({name: member(node, "trainer/__main__") for name, node in nodes.items()}):
            waiting = [reach_goal(fleet, seed=seed) for seed in SEEDS]
            usual = [line["devices"] for line in waiting[0][1:]]
            fast, slow = (median(each[name]["train"]["seconds"] for each in usual) for name in ("fast-1", "slow"))
            budget = round(1.15 * fast, 1)
            budgeted = [reach_goal(fleet, seed=seed, time_budget=budget) for seed in SEEDS]
    return table(
        ["", "Seconds to 0.80", "Rounds", "Slow device's steps done", "Accuracy on the slow device's data"],
        row(f"No budget: an epoch takes the slow device {slow:.1f} s, and the others {fast:.1f} s", waiting),
        row(f"`time_budget: {budget}`", budgeted),
    )
