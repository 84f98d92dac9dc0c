"""Fleets with light devices, against the same fleets with the framework on every device."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from fleet.report import tables
from fleet.report.run import read_run
from meadow.client.device import Device
from meadow.client.light import LightDevice
from meadow.pins import Identity, Pins
from meadow.rounds.run import execute_run
from meadow.runs.checkpoints import Checkpoints
from tests.jobs.comparison.conftest import as_json, blobs, fleet  # noqa: F401
from tests.jobs.conftest import Board, said_in
from tests.meadow.rounds.scripted import ScriptedLink

FROZEN_FRONT = """
import keras

def build_model(schema):
    front = [keras.layers.Conv2D(16, 3, activation="relu", trainable=False), keras.layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input((12, 12, 1)), *front, keras.layers.Dense(2, activation="softmax")])
"""
IN_PYTORCH = """
from torch import nn

def build_model(schema):
    front = [nn.Conv2d(1, 16, 3).requires_grad_(False), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*front, nn.Linear(16, 2))
"""
PIECE = 1500


@pytest.fixture
def boards(fleet, monkeypatch):  # noqa: F811
    """`pi` and `zero` with images, and the task for them in task.py. A front takes several pieces."""
    monkeypatch.setattr("meadow.rounds.light.PIECE_BYTES", PIECE)
    monkeypatch.setattr("meadow.rounds.exchange.LARGE_INPUT", 900)  # less than the frozen weights
    Path("task.py").write_text(FROZEN_FRONT)
    for seed, name in enumerate(["pi", "zero"]):
        chance = np.random.default_rng(seed)
        y = chance.integers(2, size=100)
        fleet.arrays(name, (chance.integers(128, size=(100, 12, 12)) + 127 * y[:, None, None]).astype("uint8"), y)
    return fleet.boards


def give_role(fleet, name, kind=LightDevice, **pins):  # noqa: F811
    identity = Identity(fleet.folder / name / "records", Pins(device=name, **pins))
    fleet.boards[name] = Board(kind(fleet.folder / name, True), fleet.boards[name].data, as_json, identity)
    return fleet.boards[name]


def weights_of(run):
    checkpoints = Checkpoints(run.checkpoints)
    return np.load(checkpoints.path(checkpoints.rounds()[-1]))["weights"]


def trained_in(run, name):
    return [line["devices"][name]["train"].get("left_out", "trained") for line in run.read_rounds()]


def pieces_to(board):
    return [piece for request in board.received for piece in request.header.get("pieces", ())]


def assert_same(run, reference, tolerance=1e-5):
    np.testing.assert_allclose(weights_of(run), weights_of(reference), atol=tolerance)
    assert run.read()["metrics"] == pytest.approx(reference.read()["metrics"], abs=10 * tolerance)


def refusal(fleet, **settings):  # noqa: F811
    with pytest.raises(AssertionError):
        fleet.train(**settings)
    record = max((json.loads(each.read_text()) for each in fleet.folder.glob("server/runs/*/run.json")), key=_launch)
    assert (record["rounds_completed"], record["error"]["code"]) == (0, "input")
    assert [(name, why["left_out"]) for name, why in record["error"]["devices"].items()] == [("zero", "not_light")]
    assert "role: evaluate" in record["error"]["hint"]
    return record["error"]["message"]


def _launch(record):
    return record["status"] == "failed", record["launched"]


def test_a_mixed_fleet_trains_as_one_with_tensorflow_everywhere(fleet, boards):  # noqa: F811
    job = {"model": "task.py", "rounds": 2, "min_devices": 2}
    reference, zero = fleet.train(**job), give_role(fleet, "zero")
    run = fleet.train(**job)
    assert_same(run, reference)
    assert trained_in(run, "zero") == ["trained"] * 2 and "(role: light): zero" in said_in(run)
    assert not any({"frozen", "model"} & request.blobs.keys() for request in zero.received)
    assert tables.devices(read_run(run, "run"))["role"] == [None, "light"]
    places = [(piece["digest"], piece["start"]) for piece in pieces_to(zero)]
    assert len(places) == len(set(places)) > 3


def test_a_model_that_cannot_train_light_is_refused_before_round_1(fleet, boards):  # noqa: F811
    give_role(fleet, "zero")
    assert "zero: " in refusal(fleet, model="cnn")


def test_a_required_gpu_is_not_ignored(fleet, boards):  # noqa: F811
    give_role(fleet, "zero")
    del boards["pi"]
    assert "training.gpu is required" in refusal(fleet, gpu="required")


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings, tolerance",
    [
        ({"compression": "int8"}, 2e-3),
        ({"compression": "sparse"}, 2e-3),
        ({"strategy": "fedprox", "class_weight": "balanced", "batch_size": "full"}, 1e-5),
        ({"secure_aggregation": True}, 1e-4),
        ({"compare_local": True, "time_budget": 100, "patience": 2}, 1e-5),
        ({"framework": "pytorch"}, 1e-5),
    ],
    ids=str,
)
def test_a_setting_gives_the_same_result_on_a_light_device(fleet, boards, settings, tolerance):  # noqa: F811
    fleet.arrays("third", **np.load(boards["pi"].data))
    Path("task.py").write_text(IN_PYTORCH if "framework" in settings else FROZEN_FRONT)
    for name in boards:
        give_role(fleet, name, Device)
    job = {"model": "task.py", "rounds": 3, "min_devices": 3} | settings
    reference, _ = fleet.train(**job), give_role(fleet, "zero")
    assert_same(run := fleet.train(**job), reference, tolerance)
    if "compare_local" in settings:
        ours, theirs = (json.loads(each.alone.read_text())["devices"]["zero"]["alone"] for each in (run, reference))
        assert ours == pytest.approx(theirs, abs=1e-4)


@pytest.mark.slow
def test_a_fleet_of_light_devices_finds_the_same_threshold(fleet):  # noqa: F811
    for seed, name in enumerate(["pi", "zero"]):
        fleet.table(name, **dict(zip("abcd", blobs(600, seed)[0].T, strict=True)))
    job = {"model": "autoencoder", "target": "anomalies", "rounds": 2, "learning_rate": 0.001}
    reference = fleet.train(**job)
    give_role(fleet, "pi"), give_role(fleet, "zero")
    assert_same(run := fleet.train(**job), reference, 1e-4)
    assert run.read()["threshold"] == pytest.approx(reference.read()["threshold"], rel=0.01)


@pytest.mark.slow
def test_it_trains_privately(fleet):  # noqa: F811
    for seed, name in enumerate(["pi", "zero"]):
        fleet.arrays(name, *blobs(2000, seed))
        give_role(fleet, name)
    record = fleet.train(privacy={"epsilon": 3}, rounds=2).read()
    assert 2.5 < record["privacy"]["epsilon"] <= 3 and record["privacy"]["devices"]["zero"]["noise"] > 0
    assert record["metrics"]["accuracy"] > 0.75


@pytest.mark.slow
def test_what_needs_the_framework_or_a_signature_is_refused(fleet, boards):  # noqa: F811
    give_role(fleet, "zero")
    assert "personal model" in refusal(fleet, personalize=True)
    loader = "def load_data(path):\n    import numpy\n    return tuple(numpy.load(path).values())\n"
    Path("task.py").write_text(FROZEN_FRONT + loader)
    assert "load_data" in refusal(fleet, model="task.py")
    zero = give_role(fleet, "zero", signed_jobs=True)
    assert "no operator has signed" in refusal(fleet)

    old = zero.received[0]._replace(header={k: v for k, v in zero.received[0].header.items() if k != "needs"})
    assert "Meadow 0.2" in give_role(fleet, "zero").answer(old).header["error"]["message"]


@pytest.mark.slow
@pytest.mark.parametrize("model, outcome", [("task.py", "trained"), ("cnn", "not_light")])
def test_one_that_joins_later_trains_or_is_named_and_so_after_a_resume(fleet, boards, model, outcome):  # noqa: F811
    (zero := give_role(fleet, "zero")).online = False
    boards["pi"].fault = lambda _, reply: ("train" in reply.header and setattr(zero, "online", True)) or reply
    run = fleet.train(model=model, rounds=2, min_start_devices=1, min_evaluate_devices=1)
    assert ("Refused zero: " in said_in(run)) == (outcome == "not_light")
    assert not any(len(request.blobs.get("frozen", "")) > 100 for request in zero.received)

    zero = give_role(fleet, "zero")
    run.requeue(settings=run.read()["settings"] | {"rounds": 3})
    execute_run(run, ScriptedLink(boards), fleet.state.cache)
    assert trained_in(run, "zero") == ["offline", outcome, outcome] and not pieces_to(zero)


@pytest.mark.slow
def test_a_role_may_change_in_mid_run_and_a_damaged_transfer_starts_again(fleet, boards):  # noqa: F811
    job = {"model": "task.py", "rounds": 4, "min_devices": 2}
    reference, zero, kinds = fleet.train(**job), boards["zero"], [Device, LightDevice, LightDevice]
    damaged = []

    def change(board, reply):
        if "train" in reply.header and kinds:
            board.device = kinds.pop()(fleet.folder / "zero", True)
        for draft in [] if damaged else fleet.folder.glob("zero/inputs/*/pieces"):
            damaged.append(draft.write_bytes(bytes(draft.stat().st_size)))
        return as_json(board, reply)

    zero.fault = change
    assert_same(fleet.train(**job), reference)
    starts = [piece["digest"] for piece in pieces_to(zero) if piece["start"] == 0]
    assert damaged and len(starts) == len(set(starts)) + 1


@pytest.mark.slow
def test_it_scores_stored_models_as_tensorflow_does_and_keeps_the_front(fleet, boards):  # noqa: F811
    poor, good = fleet.train(model="task.py", learning_rate=1e-6), fleet.train(model="task.py", rounds=3)
    convolutions, expected = fleet.train(model="cnn"), fleet.evaluate(poor, good)
    zero = give_role(fleet, "zero")
    for ours, theirs in zip(fleet.evaluate(poor, good)["models"], expected["models"], strict=True):
        assert ours["metrics"] == pytest.approx(theirs["metrics"], abs=1e-5) and "zero" in ours["devices"]
    assert not any(name.startswith("frozen") for request in zero.received for name in request.blobs)
    assert fleet.evaluate(good, convolutions)["left_out"]["zero"]["left_out"] == "not_light"

    zero = give_role(fleet, "zero")
    fleet.train(model="task.py")
    assert sum(piece["start"] == 0 for piece in pieces_to(zero)) <= 2  # the definition and the description


@pytest.mark.slow
def test_it_follows_other_frozen_weights_and_gives_the_verdict_of_tensorflow(fleet, boards):  # noqa: F811
    def train_and_compare():
        live, other = (fleet.train(model="task.py", seed=seed) for seed in (1, 2))
        fleet.publish(live)
        candidate = fleet.train(start_from=other, model="task.py", seed=1, rounds=3)
        return candidate, fleet.compare(candidate)

    del boards["pi"]
    reference, expected = train_and_compare()
    give_role(fleet, "zero")
    run, found = train_and_compare()
    assert_same(run, reference)
    assert not found["left_out"] and found["verdict"]["code"] == expected["verdict"]["code"]
    for key in ("candidate", "live"):
        assert found["verdict"][key] == pytest.approx(expected["verdict"][key], abs=1e-4)


@pytest.mark.slow
def test_the_server_needs_no_litert_which_its_image_lacks(fleet, boards, monkeypatch):  # noqa: F811
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    give_role(fleet, "zero")
    assert trained_in(fleet.train(model="task.py"), "zero") == ["trained"]


@pytest.mark.slow
def test_a_saved_model_trains_there_without_the_trial_of_its_layers(fleet, boards):  # noqa: F811
    exec(FROZEN_FRONT, task := {})
    task["build_model"]({}).save("model.keras")
    reference, zero = fleet.train(model="model.keras"), give_role(fleet, "zero")
    assert_same(fleet.train(model="model.keras"), reference)
    assert not any("fingerprint" in request.header for request in zero.received)
