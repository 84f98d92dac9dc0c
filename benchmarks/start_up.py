"""Times `fleet local` with the default job, from launch to the end of round 1, beside Meadow 0.2."""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.common import PROGRAMS, WAIT_LIMIT, scratch
from benchmarks.speed.figures import machine, median_and_range, table
from benchmarks.versions import Version, versions

BAR = 1.5
CORES = 2


class Start(NamedTuple):
    seconds: float
    cpu_seconds: float


def start(version: Version, cache: Path, options: list[str]) -> Start:
    """Launch a run, and stop it once round 1 has its line in rounds.jsonl."""
    with scratch() as folder, (folder / "output").open("w") as output:
        rounds, command = folder / "run/rounds.jsonl", [PROGRAMS / "fleet", "local", "--out=run", *options]
        environment, launched = os.environ | version.environment | {"XDG_CACHE_HOME": str(cache)}, time.monotonic()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        try:
            while not (rounds.exists() and rounds.stat().st_size):
                if process.poll() is not None or time.monotonic() > launched + WAIT_LIMIT:
                    sys.exit(f"{version.title} did not finish round 1:\n{(folder / 'output').read_text()}")
                time.sleep(0.02)
            return Start(time.monotonic() - launched, _cpu_seconds(psutil.Process(process.pid)))
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(WAIT_LIMIT)


def _cpu_seconds(parent: psutil.Process) -> float:
    """Return the CPU time of the process and its descendants, with that of their children that have ended."""
    total = 0.0
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `fleet local`.")
    parser.add_argument("--repeats", type=int, default=5)
    arguments, options = parser.parse_known_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with versions() as both, scratch() as caches:
        found: dict[str, list[Start]] = {version.title: [] for version in both}
        for version in both * (1 + arguments.repeats):
            found[version.title].append(start(version, caches / version.title, options))
    timed = {title: starts[1:] for title, starts in found.items()}  # the first run compiles bytecode and fills caches
    old, new = (median(each.seconds for each in starts) for starts in timed.values())
    rows = ([title, *(median_and_range(each, 1) for each in zip(*timed[title], strict=True))] for title in timed)
    print(table(["From launch to the end of round 1", "Seconds", "CPU seconds"], *rows))
    print(f"\nMeadow starts {old / new:.2f} times as fast. {machine()}")
    if old / new < BAR:
        sys.exit(f"The bar is {BAR} times.")


if __name__ == "__main__":
    main()
