"""Compares an export with Keras layer by layer.

A converter fuses layers and hides their outputs, so the model is converted once more with each of those as an output.
"""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from meadow.data.arrays import Array
from meadow.export.calls import Call, record_calls
from meadow.export.converters import Converter
from meadow.export.parity import compare
from meadow.export.runtimes import KerasModel
from meadow.export.source_model import SourceModel
from meadow.export.to_keras import without_score
from meadow.trainer.tensorflow.saving import without_scaling

Outputs = dict[tuple[int, int], Any]  # by a call's key
Tapped = Callable[[list[Array]], Outputs]


def compare_layers(
    subject: SourceModel, tapped: Tapped, examples: list[Array], tolerance: float
) -> list[dict[str, Any]]:
    """Return each layer's difference from Keras, in the order in which the layers run."""
    layers: dict[tuple[int, int], dict[str, Any]] = {}
    pairs: dict[tuple[int, int], list[tuple[Array, Array]]] = {}
    for index in range(len(examples[0])):
        example = [each[index : index + 1] for each in examples]
        found = tapped(example)
        for call in _calls(subject, subject.graph.scaled(example)):
            if call.key in found:
                layers[call.key] = {"name": call.layer.name, "type": type(call.layer).__name__}
                pairs.setdefault(call.key, []).append((np.ravel(found[call.key]), np.ravel(call.output)))
    for key, layer in layers.items():
        theirs, ours = (np.concatenate(side, dtype=np.float32) for side in zip(*pairs[key], strict=True))
        layer |= compare(theirs, ours, tolerance)
    return list(layers.values())


def tap_converted(subject: SourceModel, converter: Converter, calibration: list[Array]) -> Tapped:
    """Return a function that gives every layer's output in the converted model, for one example."""
    keys: list[tuple[int, int]] = []

    def every_output(tensors: list[Any]) -> list[Any]:
        calls = _calls(subject, tensors)
        keys[:] = [call.key for call in calls]
        return [call.output for call in calls]

    with TemporaryDirectory(prefix="meadow-layers-") as scratch:
        graph = subject.graph._replace(function=every_output, threshold=None, output_names=None)
        model = converter.convert(graph, Path(scratch, "model"), calibration)
    return lambda example: dict(zip(keys, model.outputs(example), strict=True))


def tap_keras(loaded: KerasModel) -> Tapped:
    """Return a function that gives every layer's output in the loaded Keras model, for one example."""

    def outputs(example: list[Array]) -> Outputs:
        batch = loaded.arranged([each.reshape(1, *shape) for each, shape in zip(example, loaded.shapes, strict=True)])
        calls = record_calls(without_scaling(without_score(loaded.model)), lambda: loaded.model(batch, training=False))
        return {call.key: call.output for call in calls}

    return outputs


def _calls(subject: SourceModel, tensors: list[Any]) -> list[Call]:
    calls = record_calls(subject.model, lambda: subject.call(tensors))
    return [call for call in calls if call.output.dtype.is_floating or call.output.dtype.is_integer]
