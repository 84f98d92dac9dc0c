"""Runs the fault simulator over many seeds. Exits with 1 if a schedule fails, and prints the seed of each."""

import argparse
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.meadow.rounds import fault_simulator, secure_fault_simulator


def run_one(seed: int, is_secure: bool) -> Counter[str] | str:
    with tempfile.TemporaryDirectory() as folder:
        try:
            return (secure_fault_simulator if is_secure else fault_simulator).simulate(seed, Path(folder))
        except AssertionError as failure:
            return str(failure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--secure", action="store_true", help="with secure aggregation")
    arguments, started = parser.parse_args(), time.monotonic()
    faults, failures = Counter[str](), 0
    with ProcessPoolExecutor() as pool:
        seeds = range(arguments.first, arguments.first + arguments.count)
        for result in pool.map(partial(run_one, is_secure=arguments.secure), seeds, chunksize=25):
            if isinstance(result, str):
                failures += 1
                print(result, flush=True)
            else:
                faults += result
    print(", ".join(f"{name} {count:,}" for name, count in faults.most_common()))
    seconds = time.monotonic() - started
    print(f"{arguments.count:,} schedules, {faults.total():,} faults, {failures} failed, in {seconds:.0f} s")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
