"""Comparisons and personal models under privacy and secure aggregation, from the server to the devices and back."""

import json
import logging

import numpy as np
import pytest

from fleet.cli.evaluation import evaluation_lines
from fleet.publish.scores import _judged
from meadow.delivery.choice import choose_model
from meadow.errors import MeadowError
from meadow.pins import Identity, Pins
from meadow.protocol.requests import FEATURES
from meadow.trainer.wire import Packet
from tests.jobs.comparison.conftest import as_json, blobs

PRIVATE, SECURE = {"privacy": {"epsilon": 8}, "learning_rate": 0.5}, {"secure_aggregation": True}
UNTRAINED = {"learning_rate": 1e-6}


def listen(fleet):
    """Return a list that gets each device's name and the header of each of its replies."""
    heard = []
    for name, board in fleet.boards.items():
        board.fault = lambda _, reply, name=name: heard.append((name, reply.header)) or as_json(_, reply)
    return heard


def ask_again(board, request, **changes):
    """Repeat a `measure` as a server would that says nothing of the run's protections."""
    header = {key: value for key, value in request.header.items() if key != "privacy"}
    header |= {"needs": ["measure"], "measure": header["measure"] | changes}
    return board.answer(Packet(header, request.blobs)).header


def three_devices(fleet):
    """The classes of `odd` are shifted, so that only a personal model serves it."""
    x, y = blobs(300, 1, noise=0.5)
    fleet.arrays("odd", x, (y + 1) % 3)
    fleet.arrays("usual", *blobs(900, 2, noise=0.5))
    fleet.arrays("tiny", *blobs(45, 3, noise=0.5))  # too few examples to choose a tuned model


@pytest.mark.slow
@pytest.mark.parametrize("setting", [PRIVATE, SECURE], ids=["privacy", "secure_aggregation"])
def test_devices_send_verdicts_and_refuse_to_send_scores(fleet, monkeypatch, setting):
    for seed, name in enumerate("abc"):
        fleet.arrays(name, *blobs(300, seed, noise=0.5))
    poor, good = fleet.train(**setting | UNTRAINED), fleet.train(**setting)
    assert fleet.compare(poor)["verdict"]["code"] == "first"
    fleet.publish(poor)
    heard, result = listen(fleet), fleet.compare(good)
    assert (result["verdict"]["code"], result["verdict"]["candidate"]) == ("better", None)
    assert result["differences"][0]["difference"] is None and result["models"][0]["metrics"] == {}
    for _, header in heard:
        assert header["measure"].keys() == {"examples", "verdicts", "lacks", "unknown"}
        assert not any(isinstance(value, float) for value in header["measure"]["verdicts"][0].values())
    assert "A is better than the live model in accuracy. That is beyond chance." in evaluation_lines(result)
    assert ask_again(board := fleet.boards["a"], board.received[-1], verdicts=None)["error"]["code"] == "verdicts_only"

    fleet.publish(good)
    refused = fleet.compare(poor)
    assert refused["verdict"]["code"] == "not_better" and "is worse than the live one" in _judged(refused).warning
    assert fleet.evaluate(poor, good)["differences"][0]["verdict"] == "worse"
    alone = fleet.evaluate(good)
    assert alone["differences"] == [] and alone["models"][0]["metrics_in_its_run"] == good.read()["metrics"]
    assert any("A verdict needs two models" in line for line in evaluation_lines(alone))

    monkeypatch.setattr("meadow.protocol.requests.FEATURES", FEATURES - {"verdicts"})
    with pytest.raises(MeadowError, match="its Meadow lacks verdicts"):
        fleet.evaluate(good, poor)


@pytest.mark.parametrize(
    "pins", [{"require": ["secure_aggregation"]}, pytest.param({"privacy_budget": 5}, marks=pytest.mark.slow)]
)
def test_a_pinned_device_gives_no_scores_of_plain_models_and_still_has_its_say(fleet, pins):
    for seed, name in enumerate("ab"):
        fleet.arrays(name, *blobs(200, seed))
    poor, good = fleet.train(**UNTRAINED), fleet.train()
    fleet.publish(poor)
    fleet.boards["b"].identity = Identity(fleet.folder / "records", Pins(**pins))
    heard, result = listen(fleet), fleet.compare(good, metric="f1")
    assert not any("sums" in header.get("measure", {}) for name, header in heard if name == "b")
    assert (result["scores_withheld"], list(result["differences"][0]["devices"])) == ("b will send none", ["a", "b"])
    assert result["verdict"]["better"] and "scores_withheld" in fleet.evaluate(good)


def test_under_privacy_nothing_that_leaves_a_device_depends_on_its_choice(fleet, caplog, monkeypatch):
    three_devices(fleet)
    heard = listen(fleet)
    with caplog.at_level(logging.INFO, "meadow.client.personalizing"):
        run = fleet.train(**PRIVATE, personalize=True)
    tuned = [header for _, header in heard if "personalize" in header]
    assert len(tuned) == 3 and all(header.keys() <= {"personalize", "privacy"} for header in tuned)
    assert [header["personalize"] for header in tuned] == [{"withheld": "privacy"}] * 3
    assert all(choose_model(run.read(), "final", name).is_personal for name in fleet.boards)

    shared = np.frombuffer(fleet.boards["odd"].received[-1].blobs["weights"], "<f4")
    for name, chosen in (("odd", "personal"), ("tiny", "shared")):
        folder = fleet.folder / name / "runs" / run.id.run / name
        assert json.loads((folder / "choice.json").read_text())["chosen"] == chosen
        assert np.array_equal(np.load(folder / "personal.npz")["weights"], shared) == (chosen == "shared")
        assert f"{name} chose the {chosen} model" in caplog.text

    # One training example can make tuning fail, and so a failure must look like a success.
    tiny, succeeded = fleet.boards["tiny"], dict(heard)["tiny"]
    with monkeypatch.context() as patch:
        patch.setattr("meadow.trainer.service.personalize", lambda *_, **__: 1 / 0)
        assert tiny.answer(tiny.received[-1]).header == succeeded
    assert np.array_equal(np.load(folder / "personal.npz")["weights"], shared)
    assert "tuning failed" in json.loads((folder / "choice.json").read_text())["reason"]

    fleet.publish(run)
    result, board = fleet.compare(run), fleet.boards["odd"]
    assert result["verdict"]["devices"] is None and "Only the shared models" in result["notes"][0]
    models = board.received[-1].header["measure"]["models"]
    assert not any(model["personal_of"] for model in models)
    personal = [models[0] | {"personal_of": "odd"}, models[1]]
    assert ask_again(board, board.received[-1], models=personal)["error"]["code"] == "private_model"
    assert ask_again(board, board.received[-1], models=models, verdicts=None)["error"]["code"] == "verdicts_only"


@pytest.mark.slow
def test_under_secure_aggregation_only_the_choice_leaves_and_each_device_decides(fleet):
    three_devices(fleet)
    fleet.publish(fleet.train(**SECURE, rounds=2))
    run = fleet.train(**SECURE, rounds=2, personalize=True)
    assert run.read()["personal"]["odd"] == {"withheld": "secure_aggregation", "chosen": "personal"}
    assert fleet.compare(run)["verdict"]["devices"] == ["odd"]
    (fleet.folder / "odd/runs" / run.id.run / "odd/personal.npz").unlink()
    assert fleet.compare(run)["left_out"]["odd"]["left_out"] == "no_personal_model"
