"""What the benchmarks share."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PROGRAMS = Path(sys.executable).parent
FULL_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

Run = tuple[dict[str, Any], list[dict[str, Any]]]  # its record and its lines


def fleet_local(out: Path, devices: int, **settings: object) -> Run:
    return train(["local"], out, devices, **settings)


def train(command: Sequence[str], out: Path, devices: int, **settings: object) -> Run:
    assignments = [f"--set=training.{key}={value}" for key, value in settings.items()]
    arguments = [PROGRAMS / "fleet", *command, "--json", f"--devices={devices}", f"--out={out}", *assignments]
    done = subprocess.run(arguments, cwd=out.parent, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout), [json.loads(line) for line in (out / "rounds.jsonl").read_text().splitlines()]
