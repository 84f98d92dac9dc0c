"""Code that a trace would get wrong is exported faithfully, or refused by name."""

import json

import numpy as np
import pytest

from meadow.export.check import check
from meadow.export.runtimes import open_model
from tests.export.pytorch.modules import X, pytorch_says, runtime_says, train_odd

only_tracing = pytest.mark.usefixtures("only_tracing")
RARE = "if x.abs().max() > 1000:\n    return -x\nreturn x"


@pytest.mark.parametrize(
    "body",
    [
        "return x.view(len(x), 2, 2).flip(1).reshape(len(x), -1)",
        "assert not x.isnan().any()\nif x.isinf().any():\n    raise ValueError\nreturn x if x.shape[1] == 4 else -x",
        "return torch.where(x > 1000, -x.data, x.relu_().data)",
    ],
)
def test_the_batch_is_free_despite_harmless_python(fleet, tmp_path, body):
    run = train_odd(tmp_path, body)
    assert fleet("export", run.path, "--json")["notes"] == []
    for count in (1, 7):
        [found] = runtime_says(run.exports / "onnx/model.onnx", X[:count])
        np.testing.assert_allclose(found, pytorch_says(run, X[:count]), atol=1e-5)


@only_tracing
def test_a_loop_over_the_batch_gives_a_file_for_single_examples(fleet, tmp_path):
    run = train_odd(tmp_path, "return torch.stack([x[at].tanh() for at in range(x.shape[0])])")
    assert "one example in each call" in fleet("export", run.path)
    assert json.loads((run.exports / "onnx/meadow.json").read_text())["one_at_a_time"]
    np.testing.assert_allclose(open_model(run.exports / "onnx").predict([X]), pytorch_says(run, X), atol=1e-5)
    assert check(run.exports / "onnx")["difference"] < 1e-5


@pytest.mark.parametrize(
    "body, words",
    [
        (RARE, "the module 'odd' (Odd): at task.py:9 it reads a value"),
        ("return x / max(1000, x.detach().max().item())", "the module 'odd' (Odd): at task.py:9 it reads a value"),
        ("y = torch.zeros(x.shape)\ny[:] = x\nreturn x * (y.sum().item() < 1e9)", "at task.py:11 it reads a value"),
        ("rare = x[x > 1000] * 2\nreturn -x if len(rare) else x", "at task.py:10 it reads a value"),
        ("return F.dropout(x, 0.5)", "the module 'odd' (Odd), or the step before it, gives another output each time"),
        ("return torch.lgamma(1 + x * x)", "the module 'odd' (Odd): it has no operation lgamma"),
    ],
)
@only_tracing
def test_what_a_file_cannot_hold_is_refused_by_module(fleet, tmp_path, body, words):
    run = train_odd(tmp_path, body)
    assert words in fleet("export", run.path, "--json", status=2)["error"]["message"]
    assert not list(run.exports.iterdir())


def test_a_model_with_no_export_still_predicts_and_takes_its_rare_branch(fleet, tmp_path):
    run, inputs = train_odd(tmp_path, RARE), X[:3] * 1e5
    np.save(tmp_path / "new.npy", inputs)
    said = fleet("predict", run.path, tmp_path / "new.npy", "--json")
    np.testing.assert_allclose([each["output"] for each in said["predictions"]], pytorch_says(run, inputs), rtol=1e-5)
    assert "PyTorch made these predictions" in said["findings"]["notes"][0]


def test_what_only_the_newer_exporter_knows_is_exported(fleet, tmp_path):
    run = train_odd(tmp_path, "return torch.sinh(x / 4)")
    fleet("export", run.path)
    [found] = runtime_says(run.exports / "onnx/model.onnx", X[:5])
    np.testing.assert_allclose(found, pytorch_says(run, X[:5]), atol=1e-5)
