"""What a connection that is dropped in silence costs a round, beside Meadow 0.2. One node trains nothing.

The exit status is 1 if a drop costs over 10 s or an answer, or if a slow link or an idle node costs more than before.
"""

import argparse
import json
import runpy
import sys
import time
from contextlib import chdir, closing
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import scratch
from benchmarks.rig import rig
from benchmarks.speed.figures import table

RELAY = runpy.run_path(str(Path(__file__).parents[1] / "tests/relay.py"))  # Meadow 0.2, which runs this too, has none
DROPS = {
    f"Seconds a round, if {by} drops the connection during {place}": (when, by == "a proxy")
    for by in ("a router", "a proxy")
    for place, when in RELAY["PLACES"].items()
}
SLOW_SECONDS, SLOW_BYTES = (f"{what} a round, at 250 kbit/s with a round trip of 4 s" for what in ("Seconds", "kB"))
IDLE_BYTES = "Bytes a second of an idle node, without TCP's own"
LOST = "Answers lost"
MOST_SECONDS, NOISE = 10.0, 1.1
SETTLING_ROUNDS, IDLE_SECONDS = 20, 30


def measure() -> dict[str, float]:
    with scratch() as folder, chdir(folder), rig(folder) as fleet, closing(RELAY["Relay"](fleet.port)) as relay:
        fleet.port = relay.port
        fleet.add_swarm(1, [28, 28])
        time.sleep(2)
        before = relay.bytes
        time.sleep(IDLE_SECONDS)
        figures = {IDLE_BYTES: (relay.bytes - before) / IDLE_SECONDS}

        def disturb(run: Any, number: int) -> bool:
            if number == 1:
                figures.update(_disturb(run, relay))
            return True

        lines = fleet.train(disturb, rounds=100_000, evaluate_fraction=0).read_rounds()
    return figures | {LOST: sum("left_out" in each["train"] for line in lines for each in line["devices"].values())}


def _disturb(run: Any, relay: Any) -> dict[str, float]:
    def longest_of_next(rounds: int) -> float:
        first = len(run.read_rounds())
        while (record := run.read())["rounds_completed"] < first + rounds:
            if record["status"] != "running":
                raise RuntimeError(record["error"])
            time.sleep(0.05)
        return max(line["seconds"] for line in run.read_rounds()[first:])

    figures = {}
    longest_of_next(SETTLING_ROUNDS)
    for count, (title, drop) in enumerate(DROPS.items(), 1):
        relay.drop(*drop)
        figures[title] = longest_of_next(SETTLING_ROUNDS)
        assert relay.dropped == count
    relay.rate, relay.delay = 250_000 / 8, 2.0
    longest_of_next(2)  # the link has changed suddenly, in the middle of a round
    before = relay.bytes
    figures[SLOW_SECONDS] = longest_of_next(1)
    return figures | {SLOW_BYTES: (relay.bytes - before) / 1000}


def compare(repeats: int) -> list[str]:
    """Print the table, and return the rows that miss their bars."""
    from benchmarks.versions import versions  # Meadow 0.2 has no such module

    with versions() as both:
        runs = [[version.run(Path(__file__), "--measure") for version in both] for _ in range(repeats)]
    old, new = ({key: median(run[key] for run in each) for key in each[0]} for each in zip(*runs, strict=True))
    rows = ([key, *(f"{each[key]:.{0 if key == LOST else 1}f}" for each in (old, new))] for key in new)
    print(table(["", *(version.title for version in both)], *rows))
    bars = {key: NOISE * old[key] for key in old} | dict.fromkeys(DROPS, MOST_SECONDS) | {LOST: 0}
    return [key for key in new if new[key] > bars[key]]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dropped_connections", description=__doc__)
    parser.add_argument("--repeats", type=int, default=1, help="the figures are time limits, which hardly vary")
    parser.add_argument("--measure", action="store_true", help="make one run of one version, and print its JSON")
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure()))
    elif missed := compare(arguments.repeats):
        sys.exit(f"Missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
