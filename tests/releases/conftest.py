"""Earlier releases, installed from git history beside the current code's dependencies."""

import subprocess
import sys

import pytest

from benchmarks.versions import FIRST_RELEASE, install
from tests.lab.conftest import base_image, docker, lab_up  # noqa: F401
from tests.support import ROOT
from tests.system.conftest import folder, launch  # noqa: F401

RELEASES = {"0.2.0": FIRST_RELEASE}


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """The environment in which `fleet` and `python` are that release's."""
    commit, source, installed = RELEASES[request.param], tmp_path_factory.mktemp("src"), tmp_path_factory.mktemp("lib")
    if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", commit], capture_output=True).returncode:
        pytest.skip(f"this clone lacks {commit}: run git fetch --unshallow")
    install(commit, source, installed)
    environment = {"PYTHONPATH": str(installed)}
    version = [sys.executable, "-P", "-c", "from meadow.version import VERSION; print(VERSION)"]
    assert subprocess.check_output(version, env=environment, text=True).strip() == request.param
    return environment
