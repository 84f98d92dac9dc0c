"""What the benchmarks share."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

PROGRAMS = Path(sys.executable).parent


def fleet_local(out: Path, devices: int, **settings: object) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Trains, and returns the run's record and its lines."""
    assignments = [f"--set=training.{key}={value}" for key, value in settings.items()]
    command = [PROGRAMS / "fleet", "local", "--json", f"--devices={devices}", f"--out={out}", *assignments]
    done = subprocess.run(command, cwd=out.parent, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout), [json.loads(line) for line in (out / "rounds.jsonl").read_text().splitlines()]
