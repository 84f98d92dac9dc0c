"""Meadow's first release and this checkout, so that a benchmark can measure the two side by side."""

import compileall
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.common import scratch

ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "ce27d8d"


class Version(NamedTuple):
    title: str
    environment: dict[str, str]  # in which `fleet`, `meadow` and `benchmarks` are this version's

    def run(self, script: Path, *arguments: object) -> Any:
        """Run a script of this checkout with this version's modules. Return the JSON of its last line."""
        command = [sys.executable, "-P", script, *map(str, arguments)]
        printed = subprocess.check_output(command, env=os.environ | self.environment, text=True)
        return json.loads(printed.splitlines()[-1])


def install(commit: str, source: Path, target: Path) -> None:
    """Unpack a commit into `source`, and install it into `target`, without its dependencies."""
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
    subprocess.run(["tar", "-xC", source], input=archive, check=True)
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", f"--target={target}"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)


@contextmanager
def versions() -> Iterator[tuple[Version, Version]]:
    """Yield the first release and this checkout, both with compiled bytecode."""
    with scratch() as source, scratch() as installed:
        install(FIRST_RELEASE, source, installed)
        for folder in (installed, ROOT / "app", ROOT / "fleet"):
            compileall.compile_dir(folder, quiet=2)
        yield (
            Version("Meadow 0.2", {"PYTHONPATH": f"{installed}{os.pathsep}{source}"}),
            Version("Meadow", {"PYTHONPATH": f"{ROOT / 'app'}{os.pathsep}{ROOT}"}),
        )
