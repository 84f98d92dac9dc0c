"""A signed schedule, with a real server and pinned nodes as processes on loopback."""

import pytest

from fleet.config.load import load_config
from fleet.config.run_request import Request
from fleet.local.pins import write_pins
from fleet.remote.schedule import hand_over
from meadow.pins import Pins
from meadow.signing.history import NOTICE, ScheduleNotice
from tests.fleet.test_signing_commands import new_key
from tests.nights import TRAINING, Nights
from tests.system.test_nights import Processes

pytestmark = [pytest.mark.processes, pytest.mark.slow, pytest.mark.timeout(1800)]


class Pinned(Processes):
    def _arguments(self, name):
        return super()._arguments(name) + ["--pins", self.folder / name / "pins.json"] * (name != "server")


@pytest.fixture(autouse=True)
def pins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setattr("fleet.remote.signing.pinned_fleet", lambda pool: "orchard")
    write_pins(tmp_path / "a/pins.json", Pins(device="a", fleet="orchard", signed_jobs=True, operators=[new_key("me")]))


def test_one_signature_serves_every_night_until_the_device_is_told_otherwise(tmp_path):
    with Pinned(tmp_path, ["a"]) as fleet:
        (nights := Nights(fleet, tmp_path, calm=1)).give(6, each=150)
        fleet.configure(training=TRAINING, schedule={"cron": "*/4 * * * * *"}, signed_jobs=True, operators=["me.pub"])
        fleet.start()
        hand_over(fleet.desk, load_config(fleet.config), Request(fleet.config), None, None, now=True)
        nights.assert_live(first := nights.ended(0))
        nights.assert_live(second := nights.night(lambda: nights.give(6)))
        runs = [fleet.state.run(each["run"]) for each in (first, second)]
        assert runs[0].read()["signature"] == runs[1].read()["signature"]

        before = nights.between_nights()
        (tmp_path / "a/state/records" / NOTICE).write_text(ScheduleNotice(signed_at=1).model_dump_json())
        assert "schedule was turned off" in nights.ended(before)["text"]


SPY = """import os, sys, tensorflow as tf
def build_model(schema):
    opened = [os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd")]
    given = repr([sys.argv, dict(os.environ), opened, schema])
    print("The trainer has", [name in given for name in ("state/key", "state/records", "pins.json", "PRIVATE KEY")])
    return tf.keras.Sequential([tf.keras.Input((28, 28, 1)), tf.keras.layers.Flatten(), tf.keras.layers.Dense(2)])
"""


def test_a_private_runs_trainer_is_given_neither_the_key_nor_the_ledger(tmp_path):
    (tmp_path / "task.py").write_text(SPY)
    with Pinned(tmp_path, ["a"]) as fleet:
        Nights(fleet, tmp_path, calm=1).give(2)
        training = {"model": "task.py", "rounds": 1, "privacy": {"epsilon": 3}}
        fleet.configure(training=training, signed_jobs=True, operators=["me.pub"])
        fleet.start()
        assert fleet.train().read()["error"] is None
    (given,) = [line for line in fleet.log("a").splitlines() if line.startswith("The trainer has")]
    assert (tmp_path / "a/state/records/privacy-ledger.json").exists()
    assert given.endswith("[False, False, False, False]")
