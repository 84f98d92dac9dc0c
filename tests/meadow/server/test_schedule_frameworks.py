"""The schedule of a fleet that changes its framework."""

import pytest

from meadow.comparison.metrics import Metrics
from meadow.comparison.stored_model import StoredModel
from meadow.errors import InputError
from meadow.live.models import store_model
from meadow.live.publications import Publication, editing_live
from meadow.settings import Training
from tests.meadow.server.test_schedule import Server

PYTORCH = Training(framework="pytorch")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("meadow.frameworks.find_spec", lambda module: module in server.installed or None)
    (server := Server(tmp_path)).installed = {"tensorflow", "torch"}
    return server


def publish(server, settings):
    (run := server.state.run("by-hand")).path.mkdir()
    run.create("by-hand", settings)
    server.train(run)
    with editing_live(server.state) as live:
        live.publish(Publication(**store_model(server.state, run)._asdict()))


def test_a_job_is_refused_over_a_live_model_of_the_other_framework(server):
    server.by_hand("keras")
    with pytest.raises(InputError, match="live model is for TensorFlow, and the scheduled job for PyTorch") as raised:
        server.schedule(PYTORCH)
    assert "fleet train, and then fleet publish" in raised.value.hint


def test_a_job_is_refused_until_the_server_has_its_framework(server, monkeypatch):
    server.installed = {"tensorflow"}
    monkeypatch.setenv("MEADOW_FRAMEWORK", "tensorflow")
    with pytest.raises(InputError, match="needs PyTorch") as raised:
        server.schedule(PYTORCH)
    assert "fleet deploy" in raised.value.hint


def test_a_night_fails_with_the_fix_once_the_server_has_changed(server):
    server.schedule()
    assert server.night().outcome == "promoted"
    server.installed, server.done = {"torch"}, []
    night = server.night()  # even without new data
    assert (night.outcome, "train" in server.done) == ("failed", False)
    assert "for TensorFlow, which the server no longer has" in night.text and "fleet schedule again" in night.text


def test_a_night_fails_before_it_trains_once_the_live_model_has_changed(server):
    server.schedule()
    publish(server, PYTORCH)
    night = server.night("tuesday")
    assert (night.outcome, "train" in server.done, server.live) == ("failed", False, "by-hand")
    assert "live model is for PyTorch, and the scheduled job for TensorFlow" in night.text


def test_a_night_never_undoes_a_switch_that_was_made_while_it_trained(server):
    server.schedule()
    server.begin()
    server.until(lambda: "train" in server.done)
    publish(server, PYTORCH)
    assert (server.finish().outcome, server.live) == ("refused", "by-hand")


def test_a_detector_is_trained_but_never_compared(server, monkeypatch):
    monkeypatch.setattr("meadow.data.schema.varies", lambda _: True)
    server.schedule(PYTORCH)
    night = server.night()
    assert (night.outcome, "compare" in server.done, "varying length" in night.text) == ("trained", False, True)
    publish(server, PYTORCH)
    with pytest.raises(InputError, match="varying length"):
        server.schedule(PYTORCH)
    with pytest.raises(InputError, match="varying length"):
        Metrics([StoredModel(server.state.run("by-hand"), 3)], None)
