"""The seven nights, with a real server and real nodes as processes on loopback."""

import json
import shutil
import subprocess
from contextlib import ExitStack, suppress

import pytest

from fleet.config.load import load_config
from fleet.config.run_request import Request
from fleet.remote.schedule import hand_over
from tests.nights import READER, TRAINING, Nights, assert_always_whole
from tests.system.standing import StandingFleet

pytestmark = [pytest.mark.processes, pytest.mark.slow, pytest.mark.timeout(1800)]


class Processes(StandingFleet):
    def write_data(self, name, path):
        shutil.copy(path, self.data(name))

    def power(self, name, on):
        self.start(name) if on else self.kill(name)

    def schedule(self):
        return json.loads(self.state.schedule_record.read_bytes())

    def live(self):
        return json.loads(self.state.live.read_bytes())

    def serves(self, name):
        with suppress(FileNotFoundError):
            return json.loads((self.models(name) / "current/meadow.json").read_bytes())["run"]
        return None


def test_the_better_models_go_live_and_every_device_ends_on_the_live_one(tmp_path):
    with Processes(tmp_path, ["a", "b", "c"]) as fleet, ExitStack() as readers:
        (nights := Nights(fleet, tmp_path, calm=1)).give(6, each=150)
        fleet.configure(training=TRAINING, schedule={"cron": "*/4 * * * * *"})
        fleet.start()
        for name in fleet.devices:
            seen = readers.enter_context((tmp_path / f"{name}.seen").open("w"))
            reader = subprocess.Popen(["sh", "-c", READER, "reader", fleet.models(name)], stdout=seen, stderr=seen)
            readers.enter_context(reader)
            readers.callback(reader.kill)
        hand_over(fleet.desk, load_config(fleet.config), Request(fleet.config), None, "nightly", now=False)
        nights.play()
    for name in fleet.devices:
        assert_always_whole((tmp_path / f"{name}.seen").read_text().splitlines())
