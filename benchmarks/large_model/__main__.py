"""Measures each process's peak memory with a large model, beside Meadow 0.2. It needs Linux, nginx and 12 GB."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.speed.figures import table
from benchmarks.versions import versions
from meadow.process.threads import thread_limits

JOB = Path(__file__).with_name("job.py")
BARS = {"loop": 800, "node": 400}  # in MB
PROCESSES = {
    "loop": "Round loop",
    "node": "Node",
    "superlink": "SuperLink",
    "trainer": "A device's trainer",
    "server_trainer": "The server's trainer",
}


class Case(NamedTuple):
    settings: dict[str, Any]
    has_bars: bool = True
    is_in_0_2: bool = True


CASES = {
    "none": Case({}),
    "float16": Case({"compression": "float16"}),
    "int8": Case({"compression": "int8"}),
    "sparse": Case({"compression": "sparse"}, is_in_0_2=False),
    # The most for the loop: the largest messages, and weights in the mean that are no whole numbers.
    "class_weight": Case({"compression": "float16", "class_weight": "balanced"}, is_in_0_2=False),
    "fedadam": Case({"strategy": "fedadam"}, has_bars=False),
    "median": Case({"strategy": "median"}, has_bars=False),
    "secure_aggregation": Case({"secure_aggregation": True}, has_bars=False, is_in_0_2=False),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_model", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--megabytes", type=float, default=100, help="the model's size")
    parser.add_argument("--devices", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave out Meadow 0.2")
    return parser.parse_args()


def main() -> None:
    arguments, rows, misses = parse(), [], []
    os.environ.update(thread_limits(arguments.devices))
    with versions() as (old, new):
        for name in arguments.only:
            case, digests = CASES[name], set()
            for version in (old, new) if case.is_in_0_2 and not arguments.alone else (new,):
                found = version.run(JOB, arguments.megabytes, arguments.devices, json.dumps(case.settings))
                print(name, version.title, found, file=sys.stderr)
                shown = ", ".join(f"`{key}: {str(value).lower()}`" for key, value in case.settings.items())
                rows.append([shown or "None", version.title, *(f"{found['peaks'][each]:,.0f}" for each in PROCESSES)])
                digests.add(found["digest"])
            if case.has_bars:
                misses += [f"{name}: the {each} took over {BARS[each]} MB" for each in _over(found["peaks"])]
            if len(digests) > 1 and "compression" not in case.settings:
                misses.append(f"{name}: the weights differ from Meadow 0.2's")
    print(f"Peak memory in MB, with a model of {found['megabytes']:.0f} MB and {arguments.devices} devices:\n")
    print(table(["Settings", "Version", *PROCESSES.values()], *rows))
    sys.exit("\n".join(misses) or 0)


def _over(peaks: dict[str, float]) -> list[str]:
    return [process for process, bar in BARS.items() if peaks[process] > bar]


if __name__ == "__main__":
    main()
