"""Runs `fleet` as a user would, in one seed's folder."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.common import PROGRAMS

Figures = dict[str, float]


@dataclass(frozen=True)
class Bench:
    data: Path
    folder: Path
    seed: int
    simulate: bool

    def fleet(self, *arguments: str) -> dict[str, Any]:
        command = [PROGRAMS / "fleet", *arguments, "--json"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        return sys.exit(done.stderr) if done.returncode else json.loads(done.stdout)

    def train(self, out: str, devices: int | None, **settings: object) -> dict[str, Any]:
        """Return the run's record. Without `devices`, all the data is trained on in one place."""
        (self.folder / "fleet.yaml").write_text(json.dumps({"training": settings | {"seed": self.seed}}))
        if devices is None:
            return self.fleet("local", "--centralized", f"--out={out}")
        return self.fleet("simulate" if self.simulate else "local", f"--devices={devices}", f"--out={out}")

    def predict(self, model: str, data: str) -> list[dict[str, Any]]:
        return self.fleet("predict", model, data)["predictions"]

    def write(self, name: str, lines: list[str]) -> None:
        (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(lines) + "\n")
