"""The built-in models are ordinary PyTorch modules. test_builtin_in_both.py compares them with Keras's."""

import io
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch

from meadow.trainer.pytorch.builtin import build_builtin
from meadow.trainer.pytorch.layout import Layout

jobs = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "builtin_jobs.py")))
JOBS = dict(jobs.JOBS, **jobs.PLAIN_JOBS)


@pytest.mark.parametrize(
    "schema",
    [
        jobs.arrays(28, 28, eight_bit_images=True),
        jobs.arrays(28, 28, 1),
        jobs.arrays(1, 28, 28, from_dataset={"varying_targets": False}),
    ],
)
def test_cnn_is_the_sequence_that_one_would_write_by_hand(schema):
    module = build_builtin("cnn", schema)
    assert type(module) is torch.nn.Sequential
    assert " ".join(type(each).__name__ for each in module) == (
        "Conv2d ReLU MaxPool2d Conv2d ReLU MaxPool2d Flatten Dropout Linear"
    )
    assert list(module.state_dict())[::2] == ["conv1.weight", "conv2.weight", "linear1.weight"]


def test_cnn_takes_a_datasets_images_with_their_channels_first_or_last():
    first, last = (
        build_builtin("cnn", jobs.arrays(*s, from_dataset={"varying_targets": False}))
        for s in ((3, 12, 14), (12, 14, 3))
    )
    last.load_state_dict(first.state_dict())
    images = torch.rand(2, 3, 12, 14)
    torch.testing.assert_close(last.eval()(images.permute(0, 2, 3, 1)), first.eval()(images))


def test_a_model_has_the_learning_rate_that_it_has_in_keras():
    assert build_builtin(*JOBS["conv1d"]).learning_rate == 0.003
    assert not hasattr(build_builtin(*JOBS["conv1d_forecast"]), "learning_rate")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("job", sorted(JOBS))
def test_it_exports_to_onnx_for_any_batch_size(job, dynamo):
    module = build_builtin(*JOBS[job]).eval().requires_grad_(False)
    for parameter in module.parameters():
        parameter += 0.02 * torch.randn_like(parameter) * (not parameter.any())
    batch = Layout(JOBS[job][1]).inputs_to_model(torch.tensor(jobs.examples_for(JOBS[job][1])))
    if dynamo:
        program = torch.onnx.export(module, (batch[:2],), input_names=["x"], dynamic_shapes=[{0: "batch"}], dynamo=True)
        exported = program.model_proto.SerializeToString()
    else:
        options = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "opset_version": 13, "dynamo": False}
        torch.onnx.export(module, (batch[:2],), stream := io.BytesIO(), **options)
        exported = stream.getvalue()
    expected, session = module(batch), onnxruntime.InferenceSession(exported)
    expected = expected.values() if isinstance(expected, dict) else [expected]
    for found, wanted in zip(session.run(None, {"x": batch.numpy()}), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4 * wanted.abs().max().item())
