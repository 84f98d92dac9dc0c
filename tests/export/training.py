"""Runs and exports with all their TensorFlow in this process, so that it loads once."""

import runpy
import shutil
from contextlib import chdir

import pytest

from fleet.config.run_request import Request
from fleet.local.new_run import new_run
from fleet.local.shares import share_out
from meadow.client.device import Device
from meadow.client.device_store import DeviceStore
from meadow.process.trainer import Trainer
from meadow.rounds.run import execute_run
from tests.jobs.conftest import Board, ask_in_this_process
from tests.meadow.rounds.scripted import ScriptedLink
from tests.support import ROOT


def keep_in_this_process(patch):
    patch.setattr(Trainer, "ask", ask_in_this_process)
    patch.setattr(Trainer, "start", lambda trainer: None)
    patch.setattr(Trainer, "wait_until_ready", lambda trainer: None)


def train_in(folder, devices=2, start_from=None, **settings):
    assignments = [f"training.{key}={value}" for key, value in settings.items()]
    with pytest.MonkeyPatch.context() as patch:
        keep_in_this_process(patch)
        patch.chdir(folder)
        with new_run(Request(None, assignments, devices, folder / "run", start_from=start_from)) as run:
            share_out(run, folder / "shares", folder / "decoded", lambda: None, lambda: None)
            device = Device(folder / "cache", store=DeviceStore(run.personal, True))
            boards = {
                name: Board(device, folder / "shares" / name, lambda _, reply: reply) for name in run.local_devices()
            }
            execute_run(run, ScriptedLink(boards), folder / "server")
    assert run.read()["status"] == "completed", run.read()["error"]
    return run


def train_example(name, folder, **settings):
    shutil.copytree(ROOT / "examples" / name, folder, dirs_exist_ok=True)
    if (folder / "make_data.py").exists():
        with chdir(folder):
            runpy.run_path("make_data.py")
    return train_in(folder, 3, **settings)
