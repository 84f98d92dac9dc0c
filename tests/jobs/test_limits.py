"""Real training, which a device's limits cut short."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from meadow.client.device import Device
from meadow.client.light import LightDevice
from meadow.client.limit_keeper import LimitKeeper
from meadow.rounds.fleet_limits import FleetLimits
from meadow.runs.folder import RunFolder
from meadow.trainer import limits
from meadow.trainer.batches import Encoder
from tests.meadow.test_limits import ORIN, board

SETTINGS = {"model": "logistic", "batch_size": 8, "epochs": 4, "grace": 0.1, "stay_up": True}


@pytest.fixture
def fleet(train, tmp_path, monkeypatch):
    """Two devices, of which b has limits."""
    set_temperature, state = board(tmp_path, ORIN), SimpleNamespace(clock=0.0)
    monkeypatch.setattr("meadow.client.device.LimitKeeper", lambda: LimitKeeper(tmp_path))
    monkeypatch.setattr(limits, "READ_EVERY", 0)
    monkeypatch.setattr(limits, "time", SimpleNamespace(monotonic=lambda: state.clock))
    monkeypatch.setattr("meadow.rounds.run.FleetLimits", lambda *given: FleetLimits(*given, lambda: state.clock))
    random, create, batches = np.random.default_rng(0), RunFolder.create, Encoder.batches
    np.savez(data := tmp_path / "d.npz", x=random.normal(size=(200, 3)), y=np.arange(200) % 2)

    def run(own, skip, **settings):
        """The limit strikes in the third batch of b's training, after `skip` earlier requests to train."""
        watches = []

        def watched(*arguments):
            for number, batch in enumerate(batches(*arguments)):
                watches.extend(each for each in limits._watches if each not in watches)
                if number == 2 and limits._watches and len(watches) == skip + 1:
                    set_temperature(80)
                    state.clock += 3600
                yield batch

        monkeypatch.setattr(Encoder, "batches", watched)
        monkeypatch.setattr(RunFolder, "create", lambda *given, **fields: create(*given, limits={"b": own}, **fields))
        return train({"a": data, "b": data}, **SETTINGS | settings)

    return run


LIMITS = {"too_hot": {"temperature": 75}, "outside_hours": {"hours": "23:00-01:00", "timezone": "UTC"}}


@pytest.mark.parametrize("kind", [Device, pytest.param(LightDevice, marks=pytest.mark.slow)])
@pytest.mark.parametrize("code", LIMITS)
def test_training_ends_in_mid_round_and_what_was_learned_counts(fleet, monkeypatch, code, kind):
    monkeypatch.setattr("tests.jobs.conftest.Device", kind)
    first, stopped, out = (line["devices"] for line in fleet(LIMITS[code], skip=1, rounds=3).read_rounds())
    assert not {"done", "stopped_by"} & {*first["b"]["train"], *stopped["a"]["train"]}
    assert stopped["b"]["train"]["stopped_by"] == code
    assert stopped["b"]["train"]["done"] == pytest.approx(3 * 8 / (4 * first["b"]["train"]["examples"]))
    assert out["b"]["train"]["left_out"] == stopped["b"]["evaluate"]["left_out"] == code


@pytest.mark.parametrize("code", LIMITS)
def test_a_personal_model_that_was_cut_short_is_not_kept(fleet, code):
    run = fleet(LIMITS[code], skip=1, rounds=1, personalize=True)
    assert run.result["personal"]["b"]["left_out"] == code and "chosen" in run.result["personal"]["a"]
    assert not (run.personal / "b").exists()


def test_training_alone_that_was_cut_short_is_not_compared(fleet):
    alone = json.loads(fleet(LIMITS["too_hot"], skip=1, rounds=1, compare_local=True).alone.read_text())["devices"]
    assert alone["b"]["left_out"] == "too_hot" and "alone" in alone["a"]


def test_thresholds_are_set_without_a_device_that_sits_out(fleet):
    run = fleet(LIMITS["outside_hours"], skip=0, rounds=1, target="anomalies", model="autoencoder")
    assert run.result["anomalies"]["left_out"]["b"]["left_out"] == "outside_hours" and run.result["threshold"] > 0
