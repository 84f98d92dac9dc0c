"""With the same weights, a built-in model gives the same outputs in Keras and in PyTorch."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
import torch

from meadow.trainer.pytorch.builtin import build_builtin as build_module
from meadow.trainer.pytorch.layout import Layout
from meadow.trainer.pytorch.network import Network
from meadow.trainer.tensorflow.builtin import build_builtin as build_keras

jobs = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("builtin_jobs.py"))))
JOBS = dict(jobs.JOBS, **jobs.PLAIN_JOBS)


@pytest.fixture
def built(monkeypatch):
    """The Keras layers that have weights, in the order of their first calls, which is the order of torch's children."""
    layers, add_weight = {}, tf.keras.layers.Layer.add_weight

    def recording(layer, *arguments, **named):
        layers[id(layer)] = layer
        return add_weight(layer, *arguments, **named)

    monkeypatch.setattr(tf.keras.layers.Layer, "add_weight", recording)
    return layers.values()


def flattened_image(layer):
    """Return the shape of the image that a dense layer reads through a Flatten, or None."""
    before = layer.input._keras_history.operation
    while type(before).__name__ in ("Dropout", "Flatten"):
        if len(before.input.shape) == 4:
            return before.input.shape[1:]
        before = before.input._keras_history.operation
    return None


def in_torch_order(layer):
    kernel, *bias = layer.get_weights()
    if kernel.ndim == 2 and flattened_image(layer):
        kernel = kernel.reshape(*flattened_image(layer), -1).transpose(2, 0, 1, 3).reshape(kernel.shape)
    return [kernel.transpose(-1, -2, *range(kernel.ndim - 2)), *bias]


@pytest.mark.parametrize("job", sorted(JOBS))
def test_both_frameworks_start_alike_and_give_the_same_outputs(job, built):
    name, schema = JOBS[job]
    model, module, batch = build_keras(name, schema), build_module(name, schema).eval(), jobs.examples_for(schema)
    pairs = list(
        zip(
            [layer for layer in built if layer in model.layers],
            [child for child in module.children() if child.state_dict()],
            strict=True,
        )
    )
    assert sum(len(layer.weights) for layer, _ in pairs) == len(module.state_dict())
    for layer, twin in pairs:
        for array, tensor in zip(in_torch_order(layer), twin.parameters(), strict=True):
            assert tensor.requires_grad == layer.trainable
            if not layer.trainable or not array.any():
                np.testing.assert_allclose(tensor.detach(), array, rtol=1e-6)
            elif array.size > 500:  # both are uniform, so the largest value is near the limit
                assert tensor.abs().max().item() == pytest.approx(np.abs(array).max(), rel=0.05)
    jobs.with_random_weights(model)
    for layer, twin in pairs:
        twin.load_state_dict(dict(zip(["weight", "bias"], map(torch.tensor, in_torch_order(layer)), strict=False)))
    with torch.no_grad():
        found = Network(module, Layout(schema)).eval()(torch.tensor(batch))
    found, expected, ends = (
        each if isinstance(each, dict) else {"": each}
        for each in (found, model(batch), model.outputs[0] if len(model.outputs) == 1 else model.output)
    )
    assert found.keys() == expected.keys()
    for key, output in found.items():
        activation = getattr(ends[key]._keras_history.operation, "activation", str).__name__
        output = {"softmax": output.softmax(-1), "sigmoid": output.sigmoid()}.get(activation, output).numpy()
        output = output.reshape(expected[key].shape) if job == "autoencoder_grey" else output  # it gains a channel
        spread = np.abs(expected[key]).max()
        np.testing.assert_allclose(output, expected[key], rtol=1e-4, atol=1e-5 * spread, strict=True)
