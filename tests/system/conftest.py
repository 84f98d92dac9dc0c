import os
import shutil
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.loopback_only import UNSHARE, isolated
from tests.support import small_images

FLEET = Path(sys.executable).with_name("fleet")


class Command:
    """A `fleet` command. A mark in its environment finds every process that it started, orphans too."""

    def __init__(self, folder, arguments, environment, cache):
        self.mark = str(uuid.uuid4())
        plain = {name: value for name, value in os.environ.items() if not name.startswith("FLWR_")}
        self.process = subprocess.Popen(
            list(map(str, arguments)),
            cwd=folder,
            env=plain | environment | {"MEADOW_TEST_MARK": self.mark, "XDG_CACHE_HOME": str(cache)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def ends_with(self, status):
        self.out, self.err = self.process.communicate(timeout=500)
        assert self.process.returncode == status, self.out + self.err
        assert "Traceback" not in self.err
        assert self.processes() == []
        return self

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("MEADOW_TEST_MARK") == self.mark:
                    found.append(process)
        return found

    def kill_everything(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.communicate()


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    commands, cache = [], tmp_path_factory.mktemp("cache")

    def start(folder, *arguments, environment=(), **settings):
        assignments = [word for key, value in settings.items() for word in ("--set", f"training.{key}={value}")]
        commands.append(Command(folder, [*arguments, *assignments], dict(environment), cache))
        return commands[-1]

    yield start
    for command in commands:
        if command.process.returncode is None:
            command.kill_everything()


@pytest.fixture(scope="module")
def fleet_local(launch):
    return lambda folder, *arguments, **settings: launch(folder, FLEET, "local", *arguments, **settings)


@pytest.fixture(scope="module")
def fleet_simulate(launch):
    """Ray starts only where it can reach nothing."""
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this machine cannot make a network namespace, so simulation was not tested")

    def start(folder, *arguments, within=(), **settings):
        return launch(folder, *isolated(folder / "reached-out", *within, FLEET, "simulate", *arguments), **settings)

    return start


@pytest.fixture
def folder(tmp_path):
    """A user's folder with a small job in it."""
    small_images(tmp_path / "data.npz")
    (tmp_path / "fleet.yaml").write_text("training:\n  data: data.npz\n  model: logistic\n  rounds: 2\n")
    return tmp_path
