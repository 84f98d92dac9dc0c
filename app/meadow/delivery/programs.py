"""Runs a delivery's scripts and programs in the node's own container."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from meadow.delivery.checks import Finished, finished
from meadow.process.trainer import trainer_python

EXPORT = Path(__file__).parents[1] / "export"
SCRIPT_LIMIT = 1800.0  # a script waits for the lock, and then for an SD card
# Runs a command, and kills the process group if standard input closes first. Even kill -9 of the node closes it.
WATCHED = """exec 3<&0; { read -r _ <&3; kill -9 0; } & watcher=$!
"$@" </dev/null; status=$?; kill $watcher; wait $watcher 2>/dev/null; exit $status"""


def run_script(script: str, *arguments: str) -> tuple[int, str, str]:
    done = subprocess.run(
        ["sh", "-c", script, "sh", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=SCRIPT_LIMIT,
        env=os.environ | {"LC_ALL": "C"},
    )
    return done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")


def python_to_check(model_format: str) -> str:
    """Return the Python that can run the format. On a Jetson, ONNX Runtime is in the node's and not the vendor's."""
    return sys.executable if model_format == "onnx" else trainer_python()


def run_program(name: str, arguments: Sequence[str | Path], limit: float, python: str | None = None) -> Finished:
    """Run a program of export/, by default under the trainer's Python. It ends with us, since we hold its input."""
    settings = {"TF_CPP_MIN_LOG_LEVEL": "2", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    theirs, ours = os.pipe()
    try:
        done = subprocess.run(
            ["sh", "-c", WATCHED, "sh", python or trainer_python(), EXPORT / name, *arguments],
            stdin=theirs,
            capture_output=True,
            timeout=limit,
            env=os.environ | settings,
            start_new_session=True,
        )
    finally:
        os.close(theirs)
        os.close(ours)
    return finished(done.returncode, done.stdout, done.stderr.decode(errors="replace"))
