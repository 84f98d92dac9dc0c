"""Splits a Keras model into its frozen front and its head, from a trace of one call in training."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from meadow.export.calls import Call, record_calls
from meadow.export.keras_light.layers import describe_call
from meadow.trainer.errors import Refusal
from meadow.trainer.numpy.description import Spec, not_light
from meadow.trainer.tensorflow.learner import Learner

# Frozen weights that the description may hold: to spare the device a runtime, and where the head cannot do without.
FEW_FROZEN, MOST_FROZEN = 20_000, 300_000
# Operations that a model's own `call` often applies between its layers.
OPERATIONS: dict[str, Spec] = {
    **{name: {"kind": "activation", "function": name.lower()} for name in ("Relu", "Tanh", "Sigmoid", "Softmax")},
    "AddV2": {"kind": "add"},
}
WRITING = ("Assign", "ResourceScatter", "ResourceStridedSliceAssign")  # how operations that set a variable begin

Place = tuple[tuple[int, int], int]  # a call's key, and the place of one of its tensors


class Split(NamedTuple):
    described: Spec  # the description's `inputs`, `layers` and `outputs`
    features: list[Place]  # where the head takes each of the front's outputs. Empty if there is no front


class Trace:
    def __init__(self, learner: Learner) -> None:
        model, tensors = learner.model, learner.weights.tensors
        self.indices = {id(each.variable): at for at, each in enumerate(tensors) if each.kind != "frozen"}

        def run(*inputs: Any) -> None:
            outputs: list[Any] = []
            self.calls = record_calls(model, lambda: outputs.append(call_model(learner, list(inputs), True)))
            self.inputs, self.outputs = list(inputs), learner.encoder.ordered(outputs[0])
            self.extra_losses = len(model.losses)

        specs = [tf.TensorSpec([None, *form["shape"]]) for form in learner.inputs.forms]
        graph = tf.function(run, autograph=False).get_concrete_function(*specs).graph
        frozen = {id(each.variable.handle) for each in tensors if each.kind == "frozen"}
        _require_no_assignment(model, graph)
        # A tensor varies if it depends on a weight that is not frozen, or on a random generator.
        self.varying = {
            inner.name for outer, inner in graph.captures if inner.dtype == tf.resource and id(outer) not in frozen
        }
        for operation in graph.get_operations():
            if "Random" in operation.type or any(each.name in self.varying for each in operation.inputs):
                self.varying.update(each.name for each in operation.outputs)


def _require_no_assignment(model: Any, graph: Any) -> None:
    """Refuse a `call` that limits a weight. The proof would miss that, unless the limit is reached at once."""
    paths = {id(each.handle): each.path for each in model.trainable_weights}
    for outer, inner in graph.captures:
        if id(outer) in paths and any(each.type.startswith(WRITING) for each in inner.consumers()):
            raise not_light(f"its `call` changes {paths[id(outer)]}", "Remove that step, or use a regularizer.")


def call_model(learner: Learner, inputs: list[Any], training: bool) -> Any:
    options = {"training": training} if learner.model._call_has_training_arg else {}
    return learner.model(learner.inputs.arranged(inputs), **options)


def split_model(trace: Trace) -> Split:
    """Return the whole model as a head if NumPy can run it, and otherwise the smallest head. Or raise Refusal."""
    with suppress(Refusal):
        return _Walk(trace, is_whole=True).split()
    return _Walk(trace, is_whole=False).split()


class _Walk:
    """Goes back from the outputs, and describes each layer after those that it reads."""

    def __init__(self, trace: Trace, is_whole: bool) -> None:
        self._trace, self._is_whole = trace, is_whole
        self._room = FEW_FROZEN if is_whole else MOST_FROZEN
        self._makers: dict[str, Call] = {}
        for call in trace.calls:
            if not any(call.output is each for each in call.tensors):  # a layer may return its input
                self._makers.setdefault(call.output.name, call)
        # Until the inputs are counted, a layer's value is its place, and the input at `place` is ~place.
        self._values = {each.name: ~place for place, each in enumerate(trace.inputs)} if is_whole else {}
        self._layers: list[Spec] = []
        self._features: list[Place] = []

    def split(self) -> Split:
        outputs = [self._value(each, None) for each in self._trace.outputs]
        count = len(self._trace.inputs if self._is_whole else self._features)

        def numbered(values: list[int]) -> list[int]:
            return [~each if each < 0 else count + each for each in values]

        layers = [layer | {"of": numbered(layer["of"])} for layer in self._layers]
        return Split({"inputs": count, "layers": layers, "outputs": numbered(outputs)}, self._features)

    def _value(self, tensor: Any, place: Place | None) -> int:
        if getattr(tensor, "_keras_mask", None) is not None:
            raise not_light("a mask reaches the layers that train", "Pool over the steps before those layers.")
        if tensor.name not in self._values:
            is_feature = not self._is_whole and place and tensor.name not in self._trace.varying
            if is_feature and place:
                self._features.append(place)
            self._values[tensor.name] = ~(len(self._features) - 1) if is_feature else self._describe(tensor)
        return self._values[tensor.name]

    def _describe(self, tensor: Any) -> int:
        if call := self._makers.get(tensor.name):
            layers = describe_call(call, self._name)
            reads = [self._value(each, (call.key, at)) for at, each in enumerate(call.tensors)]
        elif tensor.op.type in OPERATIONS:
            layers, reads = [OPERATIONS[tensor.op.type]], [self._value(each, None) for each in tensor.op.inputs]
        else:
            problem = f"among the layers that train, it computes {tensor.op.type} outside a layer"
            raise not_light(problem, "Use Keras's layers there, such as Add, Rescaling or Activation.")
        for layer in layers:
            self._layers.append(layer | {"of": reads})
            reads = [len(self._layers) - 1]
        return reads[0]

    def _name(self, variable: Any) -> Any:
        if variable is None or id(variable) in self._trace.indices:
            return None if variable is None else self._trace.indices[id(variable)]
        self._room -= int(np.prod(variable.shape))
        if self._room < 0:
            problem = f"over {MOST_FROZEN:,} frozen weights come after a layer that trains or drops out"
            raise not_light(problem, "Put the frozen layers first.")
        return {"values": variable.numpy().tolist()}
