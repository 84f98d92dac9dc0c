"""JetPack 4 and 5 stand-ins and a Pi, each with another PyTorch, in one fleet. The tests share it."""

import runpy

import numpy as np
import pytest

from fleet.config.load import SAMPLE
from fleet.config.run_request import data_path
from tests.lab.practice import statuses
from tests.support import lines_of

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(3000)]
TORCH = {"nano-1": "1.9.", "xavier-1": "2.0.", "pi-1": "2.10"}

TASK = """
from torch import nn

def build_model(schema):
    features = [nn.Conv2d(1, 8, 3, stride=2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*features, nn.Linear(8 * 13 * 13, len(schema["classes"])))
"""


@pytest.fixture(scope="module")
def lab(lab_up, base_image):
    jetsons = [
        f"{release}={base_image(f'MEADOW_TEST_PYTORCH_{release.upper()}', f'meadow-test/l4t-pytorch:{release}')}"
        for release in ("r32", "r35")
    ]
    lab = lab_up(*jetsons, "pi", framework="pytorch")
    (lab.folder / "task.py").write_text(TASK)
    lab.fleet("deploy")
    return lab


def test_all_three_train_one_model_with_batch_normalisation_and_take_it_when_it_is_published(lab, docker, tmp_path):
    import onnxruntime
    import torch

    settings = ["model=task.py", "rounds=3", "min_devices=3"]
    record = lab.fleet("train", *(f"--set=training.{setting}" for setting in settings))
    run = lab.folder / "runs" / record["id"]
    for line in lines_of(run):
        assert {name: each["train"]["examples"] for name, each in line["devices"].items()} == dict.fromkeys(TORCH, 2000)
    assert {name: each["train"]["trainer"]["pytorch"][:4] for name, each in line["devices"].items()} == TORCH

    model = runpy.run_path(lab.folder / "task.py")["build_model"]({"classes": range(10)}).eval()
    model.load_state_dict(torch.load(run / "model.pt", weights_only=True))
    assert model[1].running_mean.abs().min() > 0
    with np.load(data_path(SAMPLE)) as sample, torch.no_grad():
        pixels, labels = sample["x_test"].astype("float32") / 255, sample["y_test"]
        expected = model(torch.from_numpy(pixels).reshape(-1, 1, 28, 28)).argmax(1).numpy()
    assert record["metrics"]["accuracy"] == pytest.approx((expected == labels).mean(), abs=0.002)
    assert record["metrics"]["accuracy"] >= 0.75

    published = lab.fleet("publish")["devices"]
    print(lab.said)
    assert {name: each["model_format"] for name, each in published.items()} == dict.fromkeys(TORCH, "onnx")
    for name in TORCH:
        docker("cp", f"{lab.containers[name]}:/home/lab/meadow-models/lab/current/model.onnx", tmp_path)
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        (given,) = session.get_inputs()
        (outputs,) = session.run(None, {given.name: pixels.reshape(-1, *given.shape[1:])})
        assert (outputs.argmax(1) == expected).mean() > 0.998


def test_each_passes_the_self_test_and_doctor_finds_no_error(lab):
    tested = lab.fleet("selftest")["devices"]
    print(lab.said)
    assert [tested[name]["difference"] < 1e-3 for name in TORCH] == [True] * 3
    assert "failed" not in statuses(lab.fleet("doctor")).values()


def test_a_switch_of_framework_would_deploy_every_host_anew(lab):
    assert set(statuses(lab.fleet("plan")).values()) == {"unchanged"}
    assert "unchanged" not in statuses(lab.fleet("plan", "--set=framework=tensorflow")).values()
