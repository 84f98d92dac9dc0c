"""The self-test's programs, checked against plain Keras, and what is made of their figures."""

import json
import re

import numpy as np
import pytest

from fleet.errors import Offline
from fleet.hosts.outcome import Outcome
from fleet.selftest.markdown import check_destination, report_text
from fleet.selftest.run import sample_data
from fleet.selftest.verdict import TOLERANCE, judge
from meadow.errors import InputError, MeadowError
from meadow.runs.checkpoints import Checkpoint
from meadow.selftest import device
from meadow.selftest.job import STEPS, Job
from meadow.selftest.reference import make_reference

GPU = {"name": "Orin", "memory_growth": True, "memory_limit_mb": None}
FIGURES = {
    **{"board": "Jetson <b>|*x*, arm64", "docker": "28.0.1", "meadow": "0.3.0", "sensors": {"temperature_c": 41.5}},
    **{"gpus": [GPU], "python": "3.8.10", "tensorflow": "2.11.0", "computed_on": "GPU:0", "difference": 1e-3},
    **{"examples_per_second": 5000, "peak_memory_bytes": 9e8, "export": {"runtime": "LiteRT 2", "difference": 1e-7}},
}


def test_the_reference_is_what_plain_keras_trains_and_a_step_fewer_fails(tmp_path, monkeypatch):
    import keras

    from meadow.selftest.task import build_model

    (job := Job(tmp_path)).data.write_bytes(sample_data())
    make_reference(str(tmp_path))
    definition = json.loads(job.stored_definition.read_text())
    model = build_model(definition["schema"])
    model.set_weights(Checkpoint(0, np.fromfile(job.initial, "<f4"), definition["manifest"], {}).tensors([]))
    model.compile(keras.optimizers.SGD(0.1), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    differences = []
    with np.load(job.data) as data:
        for _ in range(STEPS):
            model.train_on_batch(data["x_train"][..., None] / np.float32(255), data["y_train"])
            found = np.concatenate([each.ravel() for each in model.get_weights()]).tobytes()
            differences.append(device.relative_difference(job.initial.read_bytes(), job.expected.read_bytes(), found))
    assert differences[-1] < 1e-4
    assert differences[-2] > TOLERANCE

    monkeypatch.setattr(device, "TIMED_FOR", 0)
    options = {"gpu": "off", "memory_mb": None, "xla": False}
    figures = {key: value for part in device.check_device(str(tmp_path), options) for key, value in part.items()}
    assert judge(figures, is_online=True, expects_gpu=False).status == "ok"
    assert figures["examples_per_second"] > 0

    (job.export / "model.tflite").write_bytes(b"damaged")
    with pytest.raises(MeadowError, match="does not run here"):
        list(device.check_device(str(tmp_path), None))


@pytest.mark.parametrize(
    "changes, is_online, status, code",
    [
        ({}, True, "ok", None),
        ({"gpus": [GPU | {"memory_growth": False, "memory_limit_mb": 512}]}, True, "ok", None),
        ({"gpus": [], "computed_on": "CPU:0"}, True, "warning", None),
        ({"difference": 0.05}, True, "failed", "wrong_result"),
        ({"difference": None}, True, "failed", "wrong_result"),
        ({"gpus": [GPU | {"memory_growth": False}]}, True, "failed", "gpu_memory"),
        ({}, False, "failed", "not_joined"),
    ],
)
def test_the_verdict(changes, is_online, status, code):
    outcome = judge(FIGURES | changes, is_online, expects_gpu=True)
    assert (outcome.status, outcome.error and outcome.error.code) == (status, code)


def test_the_report_names_no_host_and_keeps_a_devices_words_as_text():
    refused = MeadowError("box.example refuses connections from /home/kim", "", "refused")
    results = {
        "server": Outcome("ok", "", {"tensorflow": "2.22.1", "board": "PC"}),
        "kitchen": judge(FIGURES, True, True),
        "cellar": Outcome.of(Offline("kim@10.0.0.7 is not reached")),
        "garage": Outcome("failed", refused.message, {"board": "PC"}, error=refused),
    }
    text = report_text(results)
    assert not re.search(r"kitchen|cellar|garage|kim|10\.0|box", text)
    for words in ("1 of 3", "Orin, memory growth on", "Device 3: failed (refused)", r"Jetson \<b\>\|\*x\*"):
        assert words in text


def test_only_an_earlier_report_is_written_over(tmp_path):
    (tmp_path / "old.md").write_text("# Meadow self-test\n")
    (tmp_path / "notes.md").write_text("# Notes\n")
    check_destination(tmp_path / "old.md")
    for mistake in ("notes.md", ".", "gone/new.md"):
        with pytest.raises(InputError):
            check_destination(tmp_path / mistake)


def test_the_pytorch_reference_is_what_a_plain_loop_trains(tmp_path, monkeypatch):
    import torch

    from meadow.selftest.pytorch_task import build_model

    (job := Job(tmp_path)).data.write_bytes(sample_data())
    assert make_reference(str(tmp_path), "pytorch")["pytorch"] == torch.__version__
    model = build_model({"input_shape": (1, 28, 28), "classes": range(10)})
    torch.nn.utils.vector_to_parameters(torch.from_numpy(np.fromfile(job.initial, "<f4")), model.parameters())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with np.load(job.data) as data:
        x, y = torch.from_numpy(data["x_train"][:, None] / np.float32(255)), torch.from_numpy(data["y_train"]).long()
    for _ in range(STEPS):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    found = torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy().tobytes()
    assert device.relative_difference(job.initial.read_bytes(), job.expected.read_bytes(), found) < 1e-4

    monkeypatch.setattr(device, "TIMED_FOR", 0)
    parts = device.check_device(str(tmp_path), {"gpu": "off", "memory_mb": None, "xla": False}, "pytorch")
    outcome = judge({key: value for part in parts for key, value in part.items()}, is_online=True, expects_gpu=False)
    assert outcome.status == "ok"
    assert re.search(r"with PyTorch \d.*runs on ONNX Runtime.* from PyTorch", " ".join(outcome.lines))


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["tensorflow", "pytorch"])
def test_a_light_device_reaches_the_weights_of_the_framework(tmp_path, monkeypatch, framework):
    (job := Job(tmp_path)).data.write_bytes(sample_data())
    make_reference(str(tmp_path), framework, light=True)
    job.frozen.unlink()
    monkeypatch.setattr(device, "TIMED_FOR", 0)
    parts = device.check_device(str(tmp_path), None, framework, light=True)
    figures = {key: value for part in parts for key, value in part.items()}
    outcome = judge(figures, is_online=True, expects_gpu=False)
    assert (outcome.status, figures["difference"] < 1e-4) == ("ok", True) and "with NumPy" in outcome.lines[0]
