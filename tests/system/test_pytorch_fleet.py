"""Everything after training, for PyTorch, with a real server and real nodes that cannot import TensorFlow."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from meadow.delivery import checks
from meadow.delivery.programs import python_to_check, run_program
from meadow.live.schedule import read_schedule
from tests.support import ROOT, wait_for
from tests.system.laptop import Laptop
from tests.system.standing import StandingFleet

pytestmark = pytest.mark.processes

TENSORFLOW = ["tensorflow", "keras", "ai_edge_litert", "tf2onnx"]
TASK = """
from torch import nn


def build_model():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 4 * 6, 3))
"""
TRAINING = {"model": "task.py", "rounds": 1, "epochs": 3, "learning_rate": 0.01, "min_devices": 1}
NEVER = {"cron": "0 0 29 2 *"}


def images(count, seed):
    """Return images that are not square, and whose class is their brightest colour, so that a wrong layout shows."""
    random = np.random.default_rng(seed)
    y = random.integers(3, size=count)
    return (random.integers(200, size=(count, 6, 8, 3)) + 20 * np.eye(3)[y][:, None, None]).astype("uint8"), y


def logits_of(run, x):
    """Return what plain PyTorch makes of the run's model.pt."""
    exec(TASK, task := {})
    (model := task["build_model"]().eval()).load_state_dict(torch.load(run.model, weights_only=True))
    with torch.no_grad():
        return model(torch.from_numpy(x).permute(0, 3, 1, 2) / 255)


def without(folder, modules):
    """Return a PYTHONPATH under which these modules seem not to be installed."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({modules}))\n")
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def try_model(containers, deployed, folder, model_format):
    return checks.read_check(run_program("check.py", [folder], 300, python_to_check(model_format)))


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    """`pi` trains. `zero` only evaluates, on the same test data, and has no PyTorch either."""
    monkeypatch.setenv("PYTHONPATH", without(tmp_path / "no-tensorflow", TENSORFLOW))
    for module in TENSORFLOW:
        monkeypatch.setitem(sys.modules, module, None)
    with StandingFleet(tmp_path, ["pi", "zero"]) as standing:
        for variables in standing.environments.values():
            variables["MEADOW_FRAMEWORK"] = "pytorch"
        bare = without(tmp_path / "no-framework", [*TENSORFLOW, "torch", "onnx"])
        standing.environments["zero"] |= {"MEADOW_ROLE": "evaluate", "PYTHONPATH": bare}
        laptop = Laptop(standing, monkeypatch)
        monkeypatch.setattr("fleet.publish.publish.try_model", try_model)
        for folder in (tmp_path, tmp_path / "laptop"):
            (folder / "task.py").write_text(TASK)
        laptop.configure(framework="pytorch", training=TRAINING, schedule=NEVER)
        for name in standing.devices:
            give(laptop, name, *images(300, 1))
        yield laptop


def give(fleet, name, x, y):
    x_test, y_test = images(200, 2)
    np.savez(fleet.standing.data(name) / "data.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)


def facts_of(fleet, name):
    return json.loads((fleet.standing.models(name) / "current/meadow.json").read_bytes())


def one_night(fleet):
    state = fleet.standing.state
    before = len(read_schedule(state).nights)
    fleet("schedule", "--now")
    wait_for(lambda: len(read_schedule(state).nights) > before, 500)
    return read_schedule(state).nights[-1]


def test_a_run_is_scored_by_a_small_board_published_and_improved_by_a_night(fleet, tmp_path):
    give(fleet, "pi", *images(6, 1))
    fleet.standing.start()
    first, (x, y) = fleet.standing.train(), images(200, 2)
    scores = {name: each["evaluate"]["metrics"] for name, each in first.read_rounds()[-1]["devices"].items()}
    logits = logits_of(first, x)
    accuracy, loss = (logits.argmax(1).numpy() == y).mean(), torch.nn.CrossEntropyLoss()(logits, torch.tensor(y)).item()
    assert scores["pi"] == pytest.approx({"accuracy": accuracy, "loss": loss}, rel=1e-5)
    assert scores["zero"] == pytest.approx({"accuracy": accuracy, "cross_entropy": loss}, rel=1e-5)

    published = fleet("publish")["devices"]
    assert {(each["model_format"], each["runtime"][:12]) for each in published.values()} == {("onnx", "ONNX Runtime")}
    assert "of PyTorch there" in " ".join(fleet.said.split())

    give(fleet, "pi", *images(600, 1))
    night = one_night(fleet)
    assert (night.outcome, night.started_from.run) == ("promoted", first.path.name), night.text
    assert fleet.serving() == {"pi": night.run, "zero": night.run}
    chosen = logits_of(fleet.standing.state.run(night.run), x).argmax(1).numpy()
    assert (night.verdict["live"], night.verdict["candidate"]) == pytest.approx((accuracy, (chosen == y).mean()))

    photos = [tmp_path / f"{number}.png" for number in range(20)]
    for photo, pixels in zip(photos, x, strict=False):
        Image.fromarray(pixels).save(photo)
    program = [sys.executable, ROOT / "examples/published/classify.py", fleet.standing.models("zero"), *photos]
    said = subprocess.check_output(program, env=os.environ | fleet.standing.environments["zero"], text=True)
    assert [int(line.split()[-1]) for line in said.splitlines()] == chosen[:20].tolist()

    fleet("publish", "--back")
    assert set(fleet.serving().values()) == {first.path.name}


@pytest.mark.slow
def test_runs_are_compared_on_the_fleet_and_here_and_only_the_better_is_published(fleet):
    fleet.standing.start()
    poor, good = fleet.standing.train("training.learning_rate=1e-7"), fleet.standing.train()
    x, y = images(200, 2)
    expected = [(logits_of(run, x).argmax(1).numpy() == y).mean() for run in (good, poor)]
    for where in ([], ["--data", fleet.standing.data("pi")]):
        models = fleet("evaluate", good.path, poor.path, *where)["models"]
        assert [each["metrics"]["accuracy"] for each in models] == pytest.approx(expected)
    assert fleet("publish", poor.path, "--if-better")["verdict"]["code"] == "first"
    assert fleet("publish", good.path, "--if-better", "--quantize", "float16")["verdict"]["code"] == "better"
    assert fleet("publish", poor.path, "--if-better", status=1)["error"]["code"] == "not_better"
    assert (facts_of(fleet, "zero")["run"], facts_of(fleet, "zero")["quantize"]) == (good.path.name, "float16")


@pytest.mark.slow
def test_a_node_converts_its_personal_model_and_a_board_of_the_other_framework_is_left_out(fleet):
    fleet.standing.environments["zero"]["MEADOW_FRAMEWORK"] = "tensorflow"
    fleet.standing.start()
    fleet.configure(framework="pytorch", training=TRAINING | {"personalize": True, "epochs": 1}, schedule=NEVER)
    night = one_night(fleet)
    assert night.outcome == "promoted", night.text
    run = fleet.standing.state.run(night.run)
    assert "With `framework: pytorch` in fleet.yaml, run fleet deploy" in json.dumps(run.read_rounds())
    assert (run.read()["personal"]["pi"]["chosen"], facts_of(fleet, "pi")["personal"]) == ("personal", True)
    behind = fleet("status")["live"]["devices"]["zero"]
    assert (behind["run"], behind["error"]["code"]) == (None, "other_framework")
