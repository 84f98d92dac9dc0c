"""Installs into new environments, from the package index that pip is set up to use."""

import json
import subprocess
import sys
import zipfile

import pytest

from tests.support import copy_checkout

pytestmark = pytest.mark.processes

# The name is a digest of all that the image is built from.
IMAGE_NAME = """
from fleet.config.sections import Fleet
from fleet.images import context, recipe
print(context.image_name(Fleet(), recipe.named_recipe("jetson-r35", Fleet().build)))
"""


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed(folder, requirement):
    call(sys.executable, "-m", "venv", folder)
    call(folder / "bin/pip", "install", "--quiet", "--no-compile", requirement)
    return folder / "bin"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return copy_checkout(tmp_path_factory.mktemp("checkout"))


@pytest.fixture(scope="module")
def wheel(checkout):
    call(sys.executable, "-m", "build", "--no-isolation", checkout)  # by way of the source distribution
    return next(checkout.glob("dist/*.whl"))


def test_the_wheel_carries_the_sample_its_licence_and_what_builds_the_images(wheel):
    assert set(zipfile.ZipFile(wheel).namelist()) >= {
        *("fleet/sample/fashion-mnist.npz", "fleet/sample/LICENSE", "meadow/trainer/__main__.py"),
        *("fleet/context/Dockerfile.client", "fleet/context/Dockerfile.server", "fleet/context/locks/image.txt"),
        *("fleet/lab/Dockerfile", "fleet/lab/boot", "fleet/lab/service"),
    }


@pytest.mark.slow
def test_without_the_extra_there_is_no_tensorflow_and_local_says_how_to_get_it(wheel, tmp_path):
    programs = installed(tmp_path / "venv", wheel)
    assert "tensorflow" not in call(programs / "pip", "freeze")
    done = subprocess.run([programs / "fleet", "local"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2
    assert "[local]" in done.stderr

    call(programs / "fleet", "init", cwd=tmp_path)
    assert call(programs / "python", "-c", IMAGE_NAME, cwd=tmp_path) == call(sys.executable, "-c", IMAGE_NAME)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_with_the_extra_it_trains_from_any_folder(wheel, checkout, tmp_path, source):
    requirement = f"{wheel}[local]"
    if source == "git":
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
            call("git", *command.split(), cwd=checkout)
        requirement = f"meadow-fleet[local] @ git+file://localhost{checkout}"  # pip 23 needs the host
    programs = installed(tmp_path / "venv", requirement)
    (tmp_path / "random.py").write_text("raise SystemExit('a file in the current folder was imported')")
    arguments = ["local", "--json", "--devices=1", "--set=training.rounds=1"]
    assert json.loads(call(programs / "fleet", *arguments, cwd=tmp_path))["metrics"]["accuracy"] > 0.6
