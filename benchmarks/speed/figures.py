"""Measures processes' memory and CPU time, and formats the results."""

import os
import re
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from meadow.process.children import Child

MB = 1e6


class MissedBarError(Exception):
    """A measure missed its bar. Its tables are written all the same, and the other measures still run."""

    def __init__(self, problem: str, tables: str) -> None:
        super().__init__(problem)
        self.tables = tables


class Memory(NamedTuple):
    time: float
    total: float  # resident, in MB
    anonymous: float


def family(child: Child) -> list[psutil.Process]:
    return [parent := psutil.Process(child.pid), *parent.children(recursive=True)]


def member(child: Child, word: str) -> psutil.Process:
    return next(process for process in family(child) if word in " ".join(process.cmdline()))


def cpu_seconds(child: Child) -> float:
    total = 0.0
    for process in family(child):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def resident(child: Child) -> Memory:
    """Return the resident memory of the process and its descendants. A page that two of them share counts twice."""
    total = of_files = 0
    for process in family(child):
        with suppress(psutil.NoSuchProcess):
            sizes = process.memory_info()
            total, of_files = total + sizes.rss, of_files + sizes.shared
    return Memory(time.time(), total / MB, (total - of_files) / MB)


@contextmanager
def watching_memory(child: Child) -> Iterator[list[Memory]]:
    readings, done = [resident(child)], threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            readings.append(resident(child))

    (thread := threading.Thread(target=watch)).start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()


def spread(values: Sequence[float], digits: int = 2) -> str:
    """Format the mean, followed by the range."""
    return _with_range(statistics.mean(values), values, digits)


def median_and_range(values: Sequence[float], digits: int = 2) -> str:
    return _with_range(statistics.median(values), values, digits)


def _with_range(middle: float, values: Sequence[float], digits: int) -> str:
    shown, least, most = (f"{value:,.{digits}f}" for value in (middle, min(values), max(values)))
    return shown if least == most else f"{shown} ({least} to {most})"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"On {len(os.sched_getaffinity(0))} cores: {model[1] if model else os.uname().machine}."


def table(*rows: Sequence[object]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str, line))} |".replace("  ", " ") for line in lines)
