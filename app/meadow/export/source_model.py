"""The Keras model that is being exported, as plain functions of a list of arrays."""

import re
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from meadow.export.runtimes import AT_ONCE, picked, shaped
from meadow.trainer.inputs import Inputs, input_scale, input_shape
from meadow.trainer.tensorflow.outputs import arrangement_of

PROBED = 4  # examples
PYTHON_OPERATIONS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


class Graph(NamedTuple):
    """A model as a function of tensors, which is what a converter takes."""

    function: Callable[[List[Any]], List[Any]]
    inputs: List[Dict[str, Any]]  # each input's name and shape
    scale: Optional[Tuple[Any, Any]] = None  # a table's mean and deviation, for the converter to put in front
    free_shape: Optional[List[Optional[int]]] = None  # the only input's shape, if the model takes several sizes
    threshold: Optional[float] = None  # with one, `function` reconstructs its input, and the graph scores the error
    units: Optional[Dict[int, Tuple[Any, Any]]] = None  # by an output's place, a factor and an offset to apply to it
    output_names: Optional[List[str]] = None  # where there are several outputs
    takes_sound: bool = False

    def scaled(self, arrays: List[Any]) -> List[Any]:
        return arrays if self.scale is None else [(arrays[0] - self.scale[0]) / self.scale[1]]

    def unscaled(self) -> "Graph":
        """Return the model alone, without the scaling in front of it or the arithmetic after it."""
        return self._replace(scale=None, threshold=None, units=None)

    def traced(self, batch: Optional[int]) -> Any:
        """Return a `tf.function` that includes the scaling. With a fixed `batch`, every other size is fixed too."""
        shapes = [self.free_shape] if self.free_shape and batch is None else [each["shape"] for each in self.inputs]
        specs = [tf.TensorSpec([batch, *shape], tf.float32, each["name"]) for each, shape in zip(self.inputs, shapes)]

        def run(*tensors: Any) -> List[Any]:
            scaled = self.scaled(list(tensors))
            outputs = [tf.cast(output, tf.float32) for output in self.function(scaled)]
            for place, (factor, offset) in (self.units or {}).items():
                outputs[place] = outputs[place] * factor + offset
            if self.threshold is None:
                return outputs
            flat = [-1, int(np.prod(self.inputs[0]["shape"]))]
            score = tf.reduce_mean(tf.square(tf.reshape(outputs[0], flat) - tf.reshape(scaled[0], flat)), 1, True)
            return [score, tf.cast(score > self.threshold, tf.float32)]

        return tf.function(run, input_signature=specs)

    def frozen(self, batch: Optional[int]) -> Any:
        """Return the traced function with constant weights, since an old TensorFlow may lack variable operations."""
        concrete = self.traced(batch).get_concrete_function()
        definition = concrete.graph.as_graph_def()
        nodes = [*definition.node, *(node for each in definition.library.function for node in each.node_def)]
        if PYTHON_OPERATIONS & {node.op for node in nodes}:
            raise ValueError("it calls Python code, which a file cannot hold")
        return convert_variables_to_constants_v2(concrete, lower_control_flow=False)


class SourceModel:
    def __init__(self, model: Any, inputs: Inputs, schema: Dict[str, Any], threshold: Optional[float] = None) -> None:
        """Wrap `model`. With a `threshold`, it is an autoencoder, and the outputs are a score and a verdict."""
        self.model, self.inputs, self.schema = model, inputs, schema
        names = _identifiers([form["name"] or "input" for form in inputs.forms])
        described = [{"name": name, "shape": list(form["shape"])} for name, form in zip(names, inputs.forms)]
        shape, taken, scale = described[0]["shape"], input_shape(model), None
        pair = input_scale(schema)
        if pair:
            mean, deviation = (np.broadcast_to(each, schema["input_shape"]).reshape(shape) for each in pair)
            scale = mean.astype(np.float32), deviation.astype(np.float32)
        is_free = len(names) == 1 and scale is None and threshold is None and None in taken and len(taken) == len(shape)
        self.at_once = AT_ONCE
        arrangement = arrangement_of(
            model, self.call([np.zeros((2, *each["shape"]), "float32") for each in described]), schema
        )
        self.keys = list(arrangement.keys) or None  # of each target's output, unless the model returns one tensor
        targets = [target["name"] for target in schema["targets"]] if len(arrangement.keys) > 1 else None
        several = targets if threshold is None else ["score", "anomaly"]
        free_shape, takes_sound = taken if is_free else None, bool(schema.get("sound"))
        self.graph = Graph(self.own_outputs, described, scale, free_shape, threshold, None, several, takes_sound)

    def call(self, tensors: List[Any]) -> Any:
        return self.model(self.inputs.arranged(list(map(tf.convert_to_tensor, tensors))), training=False)

    def own_outputs(self, tensors: List[Any]) -> List[Any]:
        """Return the Keras model's outputs, in the order of the schema's targets."""
        return picked(self.call(tensors), self.keys)

    def shaped(self, arrays: List[Any]) -> List[Any]:
        return [shaped(array, each["shape"]) for array, each in zip(arrays, self.graph.inputs)]

    def predict(self, arrays: List[Any]) -> Any:
        return self.predict_all(arrays)[0]

    def predict_all(self, arrays: List[Any]) -> List[Any]:
        """Return what an export must give, from Keras and NumPy, with nothing traced or converted."""
        arrays = self.graph.scaled(self.shaped(arrays))
        self.at_once = 1 if self._mixes_examples(arrays) else AT_ONCE
        outputs = self._in_batches(arrays, self.at_once)
        if self.graph.threshold is None:
            return outputs
        errors = outputs[0].reshape(len(arrays[0]), -1).astype(float) - arrays[0].reshape(len(arrays[0]), -1)
        score = np.square(errors).mean(1, keepdims=True)
        return [score.astype(np.float32), (score > self.graph.threshold).astype(np.float32)]

    def _mixes_examples(self, arrays: List[Any]) -> bool:
        """Whether an example's output depends on the others in its batch. A board predicts one example at a time."""
        if has_batch_floor(self.model):
            return True
        some = [each[:PROBED] for each in arrays]
        return not all(
            np.allclose(together, alone, 0, 1e-4 * np.abs(np.nan_to_num(alone)).max(initial=1), equal_nan=True)
            for together, alone in zip(self._in_batches(some, PROBED), self._in_batches(some, 1))
        )

    def _in_batches(self, arrays: List[Any], size: int) -> List[Any]:
        batches = ([each[start : start + size] for each in arrays] for start in range(0, len(arrays[0]), size))
        outputs = [[np.asarray(each, np.float32) for each in self.own_outputs(batch)] for batch in batches]
        return [np.concatenate(pieces) for pieces in zip(*outputs)]


def in_float32(model: Any) -> Any:
    """Switch mixed-precision layers to float32, which their weights are already. Few runtimes compute in less."""
    for layer in model._flatten_layers():
        if layer.dtype_policy.name not in ("mixed_float16", "mixed_bfloat16"):
            continue
        if hasattr(layer, "_set_dtype_policy"):  # Keras 2, whose property is read-only
            layer._set_dtype_policy("float32")
        else:
            layer.dtype_policy = "float32"
    return model


def has_batch_floor(model: Any) -> bool:
    """Whether the model has a MelSpectrogram in decibels, whose floor follows the loudest example of the batch."""
    return any(getattr(layer, "power_to_db", False) for layer in model._flatten_layers())


def _identifiers(names: List[str]) -> List[str]:
    """Return the names if every format keeps them as they are, and otherwise input_0, input_1 and so on."""
    is_plain = all(re.fullmatch("[a-z][a-z0-9_]*", name) for name in names)
    return names if is_plain else [f"input_{place}" for place in range(len(names))]
