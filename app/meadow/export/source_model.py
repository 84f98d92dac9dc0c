"""The Keras model that is being exported, as plain functions of a list of arrays."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from meadow.data.arrays import Array
from meadow.export.runtimes import AT_ONCE, shaped
from meadow.trainer.inputs import Inputs, input_scale, input_shape

PROBED = 4  # examples
PYTHON_OPERATIONS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


@dataclass(frozen=True)
class Graph:
    """A model as a function of tensors, which is what a converter takes."""

    function: Callable[[list[Any]], list[Any]]
    inputs: list[dict[str, Any]]  # each input's name and shape
    scale: tuple[Array, Array] | None = None  # a table's mean and deviation, for the converter to put in front
    free_shape: list[int | None] | None = None  # the only input's shape, if the model takes several sizes

    def scaled(self, arrays: list[Any]) -> list[Any]:
        return arrays if self.scale is None else [(arrays[0] - self.scale[0]) / self.scale[1]]

    def unscaled(self) -> "Graph":
        return replace(self, scale=None)

    def traced(self, batch: int | None) -> Any:
        """Return a `tf.function` that includes the scaling. With a fixed `batch`, every other size is fixed too."""
        shapes = [self.free_shape] if self.free_shape and batch is None else [each["shape"] for each in self.inputs]
        specs = [
            tf.TensorSpec([batch, *shape], tf.float32, each["name"])
            for each, shape in zip(self.inputs, shapes, strict=True)
        ]

        def run(*tensors: Any) -> list[Any]:
            return [tf.cast(output, tf.float32) for output in self.function(self.scaled(list(tensors)))]

        return tf.function(run, input_signature=specs)

    def frozen(self, batch: int | None) -> Any:
        """Return the traced function with constant weights, since an old TensorFlow may lack variable operations."""
        concrete = self.traced(batch).get_concrete_function()
        definition = concrete.graph.as_graph_def()
        nodes = [*definition.node, *(node for each in definition.library.function for node in each.node_def)]
        if PYTHON_OPERATIONS & {node.op for node in nodes}:
            raise ValueError("it calls Python code, which a file cannot hold")
        return convert_variables_to_constants_v2(concrete, lower_control_flow=False)


class SourceModel:
    def __init__(self, model: Any, inputs: Inputs, schema: dict[str, Any]) -> None:
        self.model, self.inputs, self.schema = model, inputs, schema
        names = _identifiers([form["name"] or "input" for form in inputs.forms])
        described = [
            {"name": name, "shape": list(form["shape"])} for name, form in zip(names, inputs.forms, strict=True)
        ]
        shape, taken, scale = described[0]["shape"], input_shape(model), None
        if pair := input_scale(schema):
            mean, deviation = (np.broadcast_to(each, schema["input_shape"]).reshape(shape) for each in pair)
            scale = mean.astype(np.float32), deviation.astype(np.float32)
        is_free = len(names) == 1 and scale is None and None in taken and len(taken) == len(shape)
        self.at_once = AT_ONCE
        self.graph = Graph(lambda tensors: [self.call(tensors)], described, scale, taken if is_free else None)

    def call(self, tensors: list[Any]) -> Any:
        return self.model(self.inputs.arranged(list(map(tf.convert_to_tensor, tensors))), training=False)

    def shaped(self, arrays: list[Array]) -> list[Array]:
        return [shaped(array, each["shape"]) for array, each in zip(arrays, self.graph.inputs, strict=True)]

    def predict(self, arrays: list[Array]) -> Array:
        """Return Keras's own outputs, with nothing traced or converted."""
        arrays = self.graph.scaled(self.shaped(arrays))
        self.at_once = 1 if self._mixes_examples(arrays) else AT_ONCE
        return self._in_batches(arrays, self.at_once)

    def _mixes_examples(self, arrays: list[Array]) -> bool:
        """Whether an example's output depends on the others in its batch. A board predicts one example at a time."""
        if has_batch_floor(self.model):
            return True
        some = [each[:PROBED] for each in arrays]
        together, alone = self._in_batches(some, PROBED), self._in_batches(some, 1)
        return not np.allclose(together, alone, 0, 1e-4 * np.abs(np.nan_to_num(alone)).max(initial=1), equal_nan=True)

    def _in_batches(self, arrays: list[Array], size: int) -> Array:
        batches = ([each[start : start + size] for each in arrays] for start in range(0, len(arrays[0]), size))
        return np.concatenate([np.asarray(self.call(batch), np.float32) for batch in batches])


def has_batch_floor(model: Any) -> bool:
    """Whether the model has a MelSpectrogram in decibels, whose floor follows the loudest example of the batch."""
    return any(getattr(layer, "power_to_db", False) for layer in model._flatten_layers())


def _identifiers(names: list[str]) -> list[str]:
    """Return the names if every format keeps them as they are, and otherwise input_0, input_1 and so on."""
    is_plain = all(re.fullmatch("[a-z][a-z0-9_]*", name) for name in names)
    return names if is_plain else [f"input_{place}" for place in range(len(names))]
