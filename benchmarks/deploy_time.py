"""Times three deploys to a lab of three devices: the first, one with nothing to do, and one after a one-line edit."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import meadow
from benchmarks.common import PROGRAMS

REPEATS = 5


def main() -> None:
    """Run the benchmark. The command line's arguments are passed to `fleet lab up`."""
    with tempfile.TemporaryDirectory() as folder:

        def fleet(*arguments: str, **environment: str) -> tuple[dict[str, Any], float]:
            started, environment = time.monotonic(), os.environ | {"XDG_CACHE_HOME": folder} | environment
            command = [PROGRAMS / "fleet", *arguments, "--json"]
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
            return json.loads(done.stdout), time.monotonic() - started

        def deploy(title: str, **environment: str) -> None:
            result, seconds = fleet("deploy", **environment)
            sent = ", ".join(f"{name} {each['bytes_sent'] / 1e6:.2f} MB" for name, each in result["devices"].items())
            print(f"{title}: {seconds:.0f} s; {sent}", flush=True)

        fleet("lab", "up", *sys.argv[1:])
        try:
            deploy("First deploy")
            print("Nothing to do:", ", ".join(f"{fleet('deploy')[1]:.2f} s" for _ in range(REPEATS)))
            record, seconds = fleet("train")
            print(f"Training: accuracy {record['metrics']['accuracy']:.4f} in {seconds:.0f} s")
            changed = shutil.copytree(Path(meadow.__file__).parent, Path(folder, "changed", "meadow"))
            with (changed / "protocol/pacing.py").open("a") as file:
                file.write("CHANGED = True\n")
            deploy("After a one-line change", PYTHONPATH=str(changed.parent))
        finally:
            fleet("lab", "down")


if __name__ == "__main__":
    main()
