"""Times `fleet report` on a made-up run with every figure, and opens the page in Chromium.

python -m benchmarks.large_report [--devices 1000] [--rounds 100]
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import PROGRAMS
from tests.report.browse import visit
from tests.report.made_up import write_fleet

MOST_BYTES, MOST_SECONDS = 10_000_000, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=100)
    options = parser.parse_args()
    if not shutil.which("chromium"):
        sys.exit("Chromium is not on PATH. On Debian: apt-get install chromium")
    with tempfile.TemporaryDirectory() as folder:
        run = write_fleet(Path(folder) / "run", [f"device-{n + 1}" for n in range(options.devices)], options.rounds)
        started = time.monotonic()
        subprocess.run([PROGRAMS / "fleet", "report", run.path], check=True, stdout=subprocess.DEVNULL)
        seconds, usage = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        size = (run.path / "report.html").stat().st_size
        print(f"{options.devices} devices, {options.rounds} rounds, {run.rounds.stat().st_size / 1e6:.0f} MB of lines")
        print(f"Built in {seconds:.1f} s, with {usage.ru_utime + usage.ru_stime:.1f} s of CPU: {size / 1e6:.1f} MB")
        [seen] = visit(run.path / "report.html")
    print(f"{len(seen['charts'])} charts, console errors: {seen['errors']}, requests: {seen['requests']}")
    if size >= MOST_BYTES or seconds >= MOST_SECONDS or seen["errors"] or seen["requests"]:
        sys.exit("The report misses its bar.")


if __name__ == "__main__":
    main()
