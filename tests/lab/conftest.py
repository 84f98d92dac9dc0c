"""These tests use whichever engine `docker` reaches, and never pull an image."""

import os
import shutil
import subprocess

import pytest

from tests.lab.practice import Practice


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def succeeds(*command):
    return subprocess.run(command, capture_output=True, timeout=60).returncode == 0


@pytest.fixture(scope="session")
def docker():
    if not shutil.which("docker") or not succeeds("docker", "info"):
        unavailable("no Docker engine is running, so the images and Compose were not tested")

    def run(*arguments, check=True, **options):
        done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True, **options)
        assert not check or done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
        return done

    return run


@pytest.fixture(scope="session")
def base_image(docker):
    """The image that a variable names, or else the public one, if the engine has it."""

    def find(variable, public):
        image = os.environ.get(variable, public)
        if not succeeds("docker", "image", "inspect", image):
            unavailable(f"the engine lacks {image}: pull it, or name another in {variable}")
        return image

    return find


@pytest.fixture(scope="module")
def lab_up(base_image, tmp_path_factory):
    """Starts a practice fleet that lasts as long as the module's tests."""
    labs = []

    def start(*boards, base=None, framework=None):
        labs.append(lab := Practice(tmp_path_factory.mktemp("it's a lab"), tmp_path_factory.getbasetemp() / "cache"))
        lab.up(base or base_image("MEADOW_BASE", "debian:trixie-slim"), boards, framework)
        return lab

    yield start
    for lab in labs:
        lab.fleet("lab", "down", cwd=lab.home)
