"""The reference job's round time, launch time and device memory, compared with Flower and with no federation."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median
from unittest.mock import patch

import numpy as np

from benchmarks.common import scratch, wait_for, write_shares
from benchmarks.peers.stock import stock
from benchmarks.rig import rig
from benchmarks.speed.figures import (
    Memory,
    MissedBarError,
    family,
    median_and_range,
    resident,
    spread,
    table,
    watching_memory,
)
from benchmarks.versions import versions
from meadow.frameworks import FRAMEWORKS, TENSORFLOW
from meadow.process.children import Child, free_port

DEVICES, TRAIN, TEST, ROUNDS = 2, 2000, 500, 5
ALTERNATING_RUNS, LONG_RUN = 5, 20
MOST_OF_RELEASE, FASTER_THAN_STOCK = 1.05, 25  # the bars
SETTLING = 4.0  # seconds to wait, since a real server is up well before anyone launches a run
WARM = [sys.executable, "-m", "benchmarks.peers.warm"]

Figures = defaultdict[str, list[float]]
Contender = Callable[[Path, list[Path], Figures], None]


def meadow(folder: Path, shares: list[Path], found: Figures, framework: str = TENSORFLOW, rounds: int = ROUNDS) -> None:
    with patch.dict(os.environ, MEADOW_FRAMEWORK=framework), rig(folder) as fleet:  # as an image sets it
        nodes = [fleet.add_device(share.stem, share) for share in shares]
        time.sleep(SETTLING)
        launched, ends = time.time(), []
        with watching_memory(nodes[0]) as memory:
            # One round more, so that each measured line holds one training and one evaluation.
            run = fleet.train(
                lambda *_: ends.append(time.time()), rounds=rounds + 1, batch_size=128, framework=framework
            )
        wait_for(lambda: len(family(nodes[0])) == 1, nodes[0])
        found["Between runs"].append(resident(nodes[0]).total)
    lines = run.read_rounds()[1:rounds]
    found["Meadow"] += [line["seconds"] for line in lines]
    phases = [[device["telemetry"]["seconds"] for device in line["devices"].values()] for line in lines]
    found["Computing"] += [max(each["training"] + each["evaluating"] for each in devices) for devices in phases]
    found["Meadow's launch"].append(ends[0] - launched)
    _note_memory(found, "Meadow", memory, ends[0])


def stock_flower(
    folder: Path, shares: list[Path], found: Figures, app: str = "stock_app", rounds: int = ROUNDS
) -> None:
    with stock(folder) as fleet:
        nodes = [fleet.add_device(share.stem, share) for share in shares]
        time.sleep(SETTLING)
        launched = time.time()
        with watching_memory(nodes[0]) as memory:
            ends = [line["time"] for line in fleet.train(app, rounds)]
    found["Stock"] += list(np.diff(ends[1:]))
    found["Stock's launch"].append(ends[1] - launched)
    _note_memory(found, "Stock", memory, ends[1])


def classic_flower(folder: Path, shares: list[Path], found: Figures) -> None:
    address = f"127.0.0.1:{free_port()}"
    with ExitStack() as stack:
        stack.callback((server := Child([*WARM, "server", address], folder / "server.log")).kill)
        wait_for(lambda: "Requesting initial parameters" in server.log.read_text(), server)
        for share in shares:
            stack.callback(Child([*WARM, "client", address, share], folder / f"{share.stem}.log").kill)
        server.status(wait=600)
    found["start_server"] += json.loads(server.log.read_text().splitlines()[-1])["start_server"]


def alone(folder: Path, shares: list[Path], found: Figures, program: Sequence[str] = (*WARM, "alone")) -> None:
    all_cores = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    printed = subprocess.check_output([*program, *shares], stderr=subprocess.DEVNULL, env=all_cores)
    for way, seconds in json.loads(printed).items():
        found[f"alone: {way}"] += seconds


def both_versions(folder: Path, shares: list[Path], found: Figures) -> None:
    """Alternate between Meadow 0.2 and this checkout. Each run's mean round takes the place of any earlier figures."""
    found["Meadow"], found["Computing"] = [], []
    with versions() as (old, new):
        for version in (old, new) * ALTERNATING_RUNS:
            seconds = version.run(Path(__file__).with_name("reference_rounds.py"), LONG_RUN, *shares)
            found[version.title].append(mean(seconds["round"]))
            if version is new:
                found["Computing"].append(mean(seconds["computing"]))


def measure(repeats: int) -> str:
    found = run_in_turn([*[meadow, stock_flower, classic_flower, alone] * repeats, both_versions])
    text = tables(found, TENSORFLOW, "No federation: one process, by its fastest method")
    ours, missed = median(found["Meadow"]), []
    if (slower := ours / median(found["Meadow 0.2"])) > MOST_OF_RELEASE:
        missed.append(f"A round takes {slower:.3f} times as long as Meadow 0.2's, and the bar is {MOST_OF_RELEASE}.")
    if (faster := median(found["Stock"]) / ours) < FASTER_THAN_STOCK:
        missed.append(f"A round is {faster:.1f} times as fast as stock Flower's, and the bar is {FASTER_THAN_STOCK}.")
    if missed:
        raise MissedBarError(" ".join(missed), text)
    return text


def compare(contenders: Sequence[Contender], framework: str, bare: str) -> str:
    return tables(run_in_turn(contenders), framework, bare)


def run_in_turn(contenders: Sequence[Contender]) -> Figures:
    found: Figures = defaultdict(list)
    with scratch() as data:
        shares = write_shares(data, DEVICES, TRAIN, TEST)
        for contender in contenders:
            with scratch() as folder:
                contender(folder, shares, found)
    return found


def tables(found: Figures, framework: str, bare: str) -> str:
    """`bare` is the title of `alone`'s row."""
    ours = median(found["Meadow"])
    fastest = min((way for way in found if "alone" in way), key=lambda way: median(found[way]))
    rounds = {
        "Meadow": "Meadow",
        "Computing": "Of that, the slower device's training and evaluation",
        "Meadow 0.2": "Meadow 0.2",
        "Stock": "Stock Flower, with SuperNodes",
        "start_server": "Flower's deprecated warm API (`start_server`), without TLS",
        fastest: f"{bare} ({fastest.removeprefix('alone: ')})",
    }
    loaded = FRAMEWORKS[framework].title
    return "\n\n".join(
        [
            table(
                ["A round", "Median seconds", "Relative to Meadow"],
                *(
                    [title, median_and_range(found[key]), f"{median(found[key]) / ours:.2f}"]
                    for key, title in rounds.items()
                    if key in found
                ),
            ),
            table(
                ["", "Meadow", "Stock"],
                ["Seconds from launch to the end of round 1", *_both(found, "launch", 1)],
                ["A device's peak MB from round 2 on", *_both(found, "memory", 0)],
                ["Of that, not backed by files", *_both(found, "own memory", 0)],
                [f"A device's peak MB before round 2, while {loaded} loads", *_both(found, "first memory", 0)],
                ["A device's MB between runs", spread(found["Between runs"], 0), ""],
            ),
        ]
    )


def _note_memory(found: Figures, whose: str, readings: list[Memory], round_1_ended: float) -> None:
    later = [each for each in readings if each.time > round_1_ended]
    found[f"{whose}'s memory"].append(max(each.total for each in later))
    found[f"{whose}'s own memory"].append(max(each.anonymous for each in later))
    found[f"{whose}'s first memory"].append(max(each.total for each in readings if each.time <= round_1_ended))


def _both(found: Figures, what: str, digits: int) -> list[str]:
    return [spread(found[f"{whose}'s {what}"], digits) for whose in ("Meadow", "Stock")]
