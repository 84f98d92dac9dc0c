"""The Keras model that is being exported, as plain functions of a list of arrays."""

from typing import Any, Dict, List, Optional

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from meadow.export.base_source import BaseGraph, BaseSource, describe_inputs, output_names, scale_of
from meadow.export.calls import record_calls
from meadow.export.runtimes import picked
from meadow.trainer.inputs import Inputs, input_shape
from meadow.trainer.tensorflow.outputs import arrangement_of
from meadow.trainer.tensorflow.saving import custom_objects

PYTHON_OPERATIONS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


class Graph(BaseGraph):
    """A function of TensorFlow's tensors."""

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


class SourceModel(BaseSource):
    graph: Graph

    def __init__(self, model: Any, inputs: Inputs, schema: Dict[str, Any], threshold: Optional[float] = None) -> None:
        """Wrap `model`. With a `threshold`, it is an autoencoder, and the outputs are a score and a verdict."""
        self.model, self.inputs, self.schema = model, inputs, schema
        described, taken = describe_inputs(inputs), input_shape(model)
        shape = described[0]["shape"]
        scale = scale_of(schema, shape)
        is_plain = len(described) == 1 and scale is None and threshold is None
        is_free = is_plain and None in taken and len(taken) == len(shape)
        self.needs_single_examples = has_batch_floor(model)
        arrangement = arrangement_of(
            model, self.call([np.zeros((2, *each["shape"]), "float32") for each in described]), schema
        )
        self.keys = list(arrangement.keys) or None  # of each target's output, unless the model returns one tensor
        several = output_names(schema, len(arrangement.keys), threshold)
        free_shape, takes_sound = taken if is_free else None, bool(schema.get("sound"))
        self.graph = Graph(self.own_outputs, described, scale, free_shape, threshold, None, several, takes_sound)

    def call(self, tensors: List[Any]) -> Any:
        return self.model(self.inputs.arranged(list(map(tf.convert_to_tensor, tensors))), training=False)

    def own_outputs(self, tensors: List[Any]) -> List[Any]:
        """Return the Keras model's outputs, in the order of the schema's targets."""
        return picked(self.call(tensors), self.keys)

    def own_classes(self) -> List[str]:
        return sorted(custom_objects(self.model))

    def vocabulary(self, place: int) -> Optional[int]:
        probe = [np.full((1, *form["shape"]), at == place, np.float32) for at, form in enumerate(self.inputs.forms)]
        sizes = [
            call.layer.input_dim
            for call in record_calls(self.model, lambda: self.call(probe))
            if isinstance(call.layer, tf.keras.layers.Embedding) and np.array_equal(call.tensors[0], probe[place])
        ]
        return min(sizes, default=None)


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
