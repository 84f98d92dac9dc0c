"""The scripts that start the two Pythons of a Jetson's image, and the Makefile's choice of a Python."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

BASE = {
    "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "cpp",
    "PYTHONPATH": "/opt/it's $(touch ran)\nPYTHONHOME=/x",
    "PYTHONIOENCODING": "",
    "LD_LIBRARY_PATH": "/usr/local/cuda/lib64:",
}
# The node prints its environment, and starts the trainer, which prints its own.
SHOW = "import json, os; print(json.dumps(dict(os.environ)), flush=True)"
NODE = f"{SHOW}; import google.protobuf.descriptor, sys; os.execvp('sh', ['sh', sys.argv[1], '-I', '-c', {SHOW!r}])"


def test_the_node_lacks_the_base_images_variables_and_the_trainer_has_them(tmp_path):
    script = (ROOT / "docker/node-python").read_text().replace("/opt/meadow/bin/python3.11", sys.executable)
    command = ["sh", "-c", script, "sh", "-I", "-c", NODE, ROOT / "docker/vendor-python"]
    path = f"{Path(sys.executable).parent}:{os.defpath}"
    printed = subprocess.check_output(command, env=BASE | {"PATH": path, "CUDA_HOME": "/cuda"}, cwd=tmp_path)
    node, trainer = map(json.loads, printed.splitlines())
    assert (node.keys() & BASE, node["CUDA_HOME"]) == (set(), "/cuda")
    assert ({name: trainer[name] for name in BASE}, "PYTHONHOME" in trainer) == (BASE, False)
    assert (trainer["LANG"], list(tmp_path.iterdir())) == ("C.UTF-8", [])


@pytest.mark.parametrize(
    "present, chosen",
    [
        ({"python3": 9, "python3.14": 14}, "python3.14"),
        ({"python3": 15, "python3.12": 12}, "python3.12"),
        ({"python3": 15}, None),
        ({"python3": 10}, None),
    ],
)
def test_make_takes_a_python_from_311_to_314_or_says_what_it_found(tmp_path, present, chosen):
    for name, minor in present.items():
        (tmp_path / name).write_text(
            f"""#!/bin/sh
            case $1 in
              -V) echo Python 3.{minor}.0 ;;
              -c) exec {sys.executable} -c "import sys, platform; sys.version_info = (3, {minor}, 0); $2" ;;
              *) echo "venv by {name}"; exit 1 ;;
            esac"""
        )
        (tmp_path / name).chmod(0o755)
    command = [shutil.which("make"), "-sC", ROOT, "run", f"VENV={tmp_path}/venv"]
    said = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True).stdout
    refusal = f"3.13 or 3.14 (on macOS 13, not 3.14).\nFound: Python 3.{present['python3']}.0"
    assert (f"venv by {chosen}" if chosen else refusal) in said
