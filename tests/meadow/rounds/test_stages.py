"""The server's side of a stage. tests/jobs/test_stages.py has a device's side."""

import numpy as np
import pytest

from meadow.aggregation.stages import STAGES, ChangeStage
from meadow.runs.checkpoints import Checkpoint
from meadow.trainer.wire import Packet
from tests.meadow.rounds.scripted import Board


class Growing(ChangeStage):
    """Multiplies the mean change by 10 in the first round, 20 in the second, and so on."""

    @classmethod
    def options_for(cls, settings):
        return {"by": 10} if settings.seed == 1 else None

    def on_server(self, change):
        self.state["so.far"] = self.state.get("so.far", 0) + np.array(self.options["by"])
        return change * self.state["so.far"]

    def on_device(self, change):
        return -change


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(STAGES, "growing", f"{__name__}:Growing")


def boards():
    return {"a": Board(step=1, examples=30), "b": Board(step=5, examples=10)}  # the mean step is 2


def test_a_stage_gets_the_mean_change_and_its_state_survives_a_resume(new_run):
    assert new_run(seed=1).train(boards()).weight() == 2 * (10 + 20 + 30)
    assert new_run(seed=1, rounds=2).train(boards()).train(boards(), rounds=3).weight() == 2 * (10 + 20 + 30)


@pytest.mark.parametrize("seed, needs", [(1, ["describe", "growing"]), (0, ["describe"])])
def test_the_first_request_names_the_stages_that_the_settings_switch_on(new_run, seed, needs):
    new_run(seed=seed).train({"a": (board := Board())})
    assert board.requests[0].header["needs"] == needs


def test_a_stage_on_the_mean_is_refused_with_a_strategy_that_takes_none(new_run):
    error = new_run(seed=1, strategy="median").train({"a": (board := Board())}).read()["error"]
    assert (error["code"], board.requests) == ("input", [])
    assert "growing works on the mean" in error["message"]


def test_statistics_pass_a_stage_unchanged():
    manifest = [{"kind": kind, "shape": [1]} for kind in ("trainable", "frozen", "statistic")]
    stage, before, after = Growing({"by": 10}, manifest), np.float32([1, 1]), np.float32([2, 3])
    sent = stage.write_reply(Packet({}, {"weights": after.tobytes()}), {"weights": before.tobytes()})
    assert np.frombuffer(sent.blobs["weights"], "<f4").tolist() == [0, 3]
    assert stage.read_mean(after, Checkpoint(0, before, manifest, {})).tolist() == [11, 3]


def test_a_stage_cannot_send_other_weights_than_the_run_keeps(new_run, monkeypatch):
    monkeypatch.setattr(Growing, "write_request", lambda *_: Packet({}, {"weights": np.ones(4, "<f4").tobytes()}))
    assert "only in finish_round" in new_run(seed=1).train(boards()).read()["error"]["message"]
