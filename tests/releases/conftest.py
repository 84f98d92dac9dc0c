"""Earlier releases, installed from git history beside the current code's dependencies."""

import subprocess
import sys

import pytest

from tests.lab.conftest import base_image, docker, lab_up  # noqa: F401
from tests.support import ROOT
from tests.system.conftest import folder, launch  # noqa: F401

RELEASES = {"0.2.0": "ce27d8d"}


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """The environment in which `fleet` and `python` are that release's."""
    commit, source, installed = RELEASES[request.param], tmp_path_factory.mktemp("src"), tmp_path_factory.mktemp("lib")
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks {commit}: run git fetch --unshallow")
    subprocess.run(["tar", "-xC", source], input=archive.stdout, check=True)
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", f"--target={installed}"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    environment = {"PYTHONPATH": str(installed)}
    version = [sys.executable, "-P", "-c", "from meadow.version import VERSION; print(VERSION)"]
    assert subprocess.check_output(version, env=environment, text=True).strip() == request.param
    return environment
