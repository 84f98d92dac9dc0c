"""A Keras model in two parts: a function that computes the front, and steps that take its features.

The steps are the model's own. Each is traced on a stand-in for the inputs, and then the features are connected where
the front's outputs were. TensorFlow drops the front, since nothing uses it any more.
"""

import os
from typing import Any, Callable, List, Sequence, Tuple

import numpy as np
import tensorflow as tf

from meadow.trainer.front.base import Features, Front, digest
from meadow.trainer.tensorflow.front.cut import Cut, ancestors
from meadow.trainer.tensorflow.front.graph import StepGraph
from meadow.trainer.tensorflow.front.variables import Variables
from meadow.trainer.tensorflow.traced import Traced

Share = Tuple[List[Any], List[Any]]  # a replica's stand-ins for the inputs, and its features


class KerasFront(Front):
    def __init__(self, graph: StepGraph, cut: Cut, variables: Variables, inputs: Any, computed_on: str) -> None:
        """`inputs` is the signature of the model's inputs."""
        self._variables, self._inputs = variables, inputs
        self._hashes = [graph.hashes[each.name] for each in cut.features]
        self._sized = {graph.hashes[each.name] for each in (*cut.features, *cut.sized)}
        self._types = [each.dtype for each in cut.features]
        stored = [tf.float32 if kind == tf.bfloat16 else kind for kind in self._types]  # NumPy has no bfloat16
        self.forms = [(tuple(each.shape[1:]), kind.name) for each, kind in zip(cut.features, stored)]
        self.signature = [tf.TensorSpec((None, *shape), kind) for shape, kind in self.forms]
        self.identity = digest(*self._hashes, tf.__version__, computed_on[:3], os.environ.get("TF_ENABLE_ONEDNN_OPTS"))
        copy = _copy_of(graph, [*cut.features, *cut.sized])

        def front(*given: Any) -> Any:
            outputs = copy(given)
            return [tf.cast(each, kind) for each, kind in zip(outputs, stored)], [tf.shape(each)[0] for each in outputs]

        self._function = Traced(tf.function(front, autograph=False).get_concrete_function(*tf.nest.flatten(inputs)))

    def compute(self, inputs: Any) -> Features:
        return Features(np.asarray(each) for each in self._function(inputs)[0])

    def has_a_row_for_each_example(self, inputs: Any) -> bool:
        return all(int(rows) == len(tf.nest.flatten(inputs)[0]) for rows in self._function(inputs)[1])

    def stand_in(self, features: Sequence[Any]) -> Tuple[Any, Share]:
        """While tracing: return inputs to call the model with, and what `connect` needs.

        They hold a single example, since TensorFlow still runs a loop that reads variables when nothing uses it.
        """
        one = tf.minimum(tf.shape(features[0])[0], 1)
        inputs = tf.nest.map_structure(lambda each: tf.zeros([one, *each.shape[1:]], each.dtype), self._inputs)
        return inputs, (tf.nest.flatten(inputs), [tf.cast(each, kind) for each, kind in zip(features, self._types)])

    def connect(self, shares: Sequence[Share], outputs: Any) -> Any:
        """At the end of tracing: make the step's `outputs` and updates use the features, and never the stand-ins."""
        outputs = tf.nest.map_structure(lambda each: tf.identity(each) if tf.is_tensor(each) else each, outputs)
        graph = StepGraph(tf.compat.v1.get_default_graph(), [each for each, _ in shares], outputs, self._variables)
        for operation, place, tensor, hashed, is_shape in graph.needs(self._hashes, self._sized):
            features = shares[graph.replicas[tensor.name]][1]
            if is_shape:
                shape = tf.stack([tf.shape(features[0])[0], *tensor.shape[1:]])
                operation._update_input(place, tf.cast(shape, operation.inputs[place].dtype))
            elif hashed in self._hashes:
                operation._update_input(place, features[self._hashes.index(hashed)])
            else:
                raise ValueError(f"{operation.name} needs the model's inputs, which the features do not give")
        return outputs


def _copy_of(graph: StepGraph, tensors: Sequence[Any]) -> Callable[[Sequence[Any]], List[Any]]:
    """Return a function that adds the operations behind `tensors` to the graph being traced, for other inputs."""
    definition, captured = tf.compat.v1.GraphDef(), {}
    whole = graph.graph.as_graph_def()
    definition.library.CopyFrom(whole.library)
    definition.versions.CopyFrom(whole.versions)
    for tensor in graph.inputs[0]:
        definition.node.add(name=tensor.op.name, op="Placeholder").attr["dtype"].type = tensor.dtype.as_datatype_enum
    for operation in ancestors(graph, tensors):
        node = definition.node.add(name=operation.name, op=operation.type, input=[t.name for t in operation.inputs])
        for name, value in operation.node_def.attr.items():
            if name != "_class":  # it names other operations
                node.attr[name].CopyFrom(value)
        captured.update(
            {each.name: graph.captured[each.name] for each in operation.outputs if each.name in graph.captured}
        )

    def copy(inputs: Sequence[Any]) -> List[Any]:
        given = {name: tf.compat.v1.get_default_graph().capture(value) for name, value in captured.items()}
        given.update({tensor.name: value for tensor, value in zip(graph.inputs[0], inputs)})
        return list(tf.graph_util.import_graph_def(definition, given, [each.name for each in tensors], "front"))

    return copy
