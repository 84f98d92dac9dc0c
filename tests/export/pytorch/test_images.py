"""A convolutional network with batch normalisation, as a file and layer by layer."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from meadow.export.check import check
from meadow.runs.folder import RunFolder
from tests.export.pytorch.modules import pytorch_says, runtime_says, train_task

TASK = """
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.relu = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
        self.hidden, self.drop, self.last = nn.Linear(8 * 6 * 8, 16), nn.Dropout(0.3), nn.Linear(16, 3)

    def forward(self, x):
        x = self.relu(self.norm(self.conv(x)))
        return self.last(self.drop(self.relu(self.hidden(x.view(x.size(0), -1))))).log_softmax(1)


def build_model():
    return Net()
"""
LAYERS = ["conv", "norm", "relu", "hidden", "relu (call 2)", "drop", "last"]
PIXELS = np.random.RandomState(0).randint(256, size=(90, 8, 10, 3)).astype("uint8")
IMAGES = PIXELS[:5].astype("float32") / 255


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    np.savez(folder / "data.npz", x=PIXELS, y=np.arange(90) % 3)
    return train_task(folder, TASK, data="data.npz", rounds=2)


@pytest.fixture
def run(trained, tmp_path):
    np.save(tmp_path / "new.npy", PIXELS[:5])
    return RunFolder(shutil.copytree(trained.path, tmp_path / "run"))


def expected(run):
    return pytorch_says(run, IMAGES.transpose(0, 3, 1, 2).copy()).numpy()


def test_the_default_export_takes_channels_last_and_matches_at_every_layer(fleet, run):
    result = fleet("export", run.path, "--layers", "--json")
    assert (result["model_format"], result["examples"] > 10, result["agreement"]) == ("onnx", True, 1)
    assert [(each["name"], each["diverges"]) for each in result["layers"]] == [(name, False) for name in LAYERS]
    assert {file.name for file in (run.exports / "onnx").iterdir()} == {"model.onnx", "meadow.json", "sample.npz"}
    np.testing.assert_allclose(runtime_says(run.exports / "onnx/model.onnx", IMAGES)[0], expected(run), atol=1e-5)
    assert json.loads((run.exports / "onnx/meadow.json").read_text())["inputs"][0]["shape"] == [8, 10, 3]
    assert check(run.exports / "onnx")["runtime"] == result["runtime"]


def test_another_round_has_other_weights(fleet, run):
    assert fleet("export", run.path, "--round=1", "--json")["round"] == 1
    assert np.abs(runtime_says(run.exports / "onnx-round-1/model.onnx", IMAGES)[0] - expected(run)).max() > 1e-4


@pytest.mark.parametrize("operation, first", [("Gemm", "hidden"), ("folded", "norm")])
@pytest.mark.usefixtures("only_tracing")
def test_the_first_layer_that_the_conversion_damages_is_named(fleet, run, monkeypatch, operation, first):
    import onnx

    from meadow.export.pytorch import conversion, layer_parity, tracing

    def damaged(*arguments):
        proto = onnx.load_model_from_string(tracing.to_onnx(*arguments))
        nodes = {node.op_type: node for node in reversed(proto.graph.node)}
        node = nodes.get(operation) or ("BatchNormalization" not in nodes and nodes["Conv"])
        for bias in [each for each in proto.graph.initializer if node and each.name == node.input[2]]:
            bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) + 1, bias.name))
        return proto.SerializeToString()

    for module in (conversion, layer_parity):
        monkeypatch.setattr(module, "to_onnx", damaged)
    said = fleet("export", run.path, "--json", status=1)
    assert said["first_diverging"] == first
    assert "differs from PyTorch" in said["error"]["message"]
    assert not list(run.exports.iterdir())


@pytest.mark.parametrize("quantize, share, close", [("float16", 0.7, 2e-3), ("int8", 0.5, 3e-2)])
def test_a_quantized_file_is_smaller_and_close(fleet, run, quantize, share, close):
    whole, small = (fleet("export", run.path, "--json", *more) for more in ([], ["--quantize", quantize, "--layers"]))
    assert small["bytes"] < share * whole["bytes"]
    [found] = runtime_says(run.exports / f"onnx-{quantize}/model.onnx", IMAGES)
    np.testing.assert_allclose(found, expected(run), atol=close)
    assert [each["name"] for each in small["layers"]] == LAYERS


@pytest.mark.parametrize("model, lost", [("", ""), ("model.pt", ""), ("exports/onnx", ""), ("", "checkpoints")])
def test_log_probabilities_become_probabilities(fleet, run, tmp_path, model, lost):
    if lost:
        shutil.rmtree(run.path / lost)
    fleet("export", run.path)
    said = fleet("predict", run.path / model, tmp_path / "new.npy", "--json")
    chances = np.exp(expected(run))
    assert [each["class"] for each in said["predictions"]] == chances.argmax(1).tolist()
    np.testing.assert_allclose([each["probability"] for each in said["predictions"]], chances.max(1), atol=1e-5)
    assert said["findings"]["notes"] == []


@pytest.mark.parametrize("format", ["keras", "litert", "savedmodel", "torchscript"])
def test_other_formats_are_refused_with_the_fix(fleet, run, format):
    assert "Use --format onnx" in fleet("export", run.path, "--format", format, status=2)


def test_weights_without_their_run_are_refused(fleet, run, tmp_path):
    lone = shutil.copy(run.model, tmp_path)
    (run.code / "task.py").write_text(TASK.replace("log_softmax", "softmax"))
    for model in (lone, tmp_path, run.path):
        for command in (["export", model], ["predict", model, tmp_path / "new.npy"]):
            assert "holds only weights" in fleet(*command, "--json", status=2)["error"]["message"]


def test_no_process_loads_tensorflow(run, tmp_path, monkeypatch):
    for name in ("tensorflow", "keras", "ai_edge_litert", "flatbuffers", "tf2onnx"):
        (tmp_path / "absent").mkdir(exist_ok=True)
        (tmp_path / "absent" / f"{name}.py").write_text(f"raise SystemExit('{name} was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "absent"), prepend=":")
    program = "from fleet.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "export", run.path, "--layers"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "No layer diverges" in done.stdout
