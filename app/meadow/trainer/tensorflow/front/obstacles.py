"""Says what keeps a model's frozen layers from being cached, and how to change that."""

import re
from typing import Any

import tensorflow as tf

from meadow.trainer.front.base import NotCacheable
from meadow.trainer.tensorflow.front.cut import ancestors, cost_of
from meadow.trainer.tensorflow.front.graph import MIXES, VARIABLE, StepGraph
from meadow.trainer.tensorflow.front.operations import PYTHON, RANDOM, STATEFUL, called_functions

MOVE = "Move it after the frozen layers, or remove it."
FAULTS = {
    RANDOM: (
        "draws random numbers",
        "If it is in a frozen model, call that with training=False. Otherwise, remove it.",
    ),
    PYTHON: ("calls Python code", "Use TensorFlow's operations there, or do that work in load_data."),
    STATEFUL: ("keeps a state or has a side effect", MOVE),
    VARIABLE: ("reads a variable that may change", MOVE),
    MIXES: ("mixes the examples of a batch", "Compute it for each example alone."),
}


def obstacle(model: Any, train: StepGraph, evaluate: StepGraph) -> NotCacheable:
    """Return what comes before the first frozen layer that cannot be cached."""
    for graph, other in ((train, evaluate), (evaluate, train)):
        alike = set(other.hashes.values())
        for operation in graph.graph.get_operations():
            if not cost_of(graph, [operation]).frozen:
                continue
            fixed = [each for each in operation.outputs if each.name in graph.hashes]
            if not fixed:
                return _of_cause(model, graph, operation)
            if not any(graph.hashes[each.name] in alike for each in fixed):
                tensors = (each for source in ancestors(graph, fixed) for each in source.outputs)
                first = next(t for t in tensors if t.name in graph.replicas and graph.hashes[t.name] not in alike)
                reason = f"{_layer(model, first.op)} gives other values in training than in evaluation"
                return NotCacheable(reason, "Call the frozen layers with training=False, and on the same values.")
    return NotCacheable("their outputs have no fixed shape for each example", "End them with pooling.")


def _of_cause(model: Any, graph: StepGraph, operation: Any) -> NotCacheable:
    kind, source = graph.causes[operation.outputs[0].name]
    weight = graph.weight(source.outputs[0]) if kind == VARIABLE else None
    if weight and any(called_functions(operation.node_def)) and operation in source.outputs[0].consumers():
        return NotCacheable("one tf.function holds both them and layers that train", "Remove that @tf.function.")
    if weight and weight.kind != "frozen":
        name = weight.name.partition("/")[0]
        return NotCacheable(f"the layer {name!r} trains, and comes before them", "Set its `trainable` to False.")
    fault, hint = FAULTS[kind]
    return NotCacheable(f"{_layer(model, source)} {fault} before them", hint)


def _layer(model: Any, operation: Any) -> str:
    """Name the innermost layer in the operation's scope. Keras 3 adds a number to each, and Keras 2 to repeats."""
    names = {layer.name for layer in model._flatten_layers(include_self=False)}
    for scope in reversed(operation.name.split("/")):
        spellings = [scope, re.sub(r"_\d+$", "", scope)][:: -1 if hasattr(tf.keras, "ops") else 1]
        for name in (each for each in spellings if each in names):
            return f"the layer {name!r}"
    return f"the model's operation {operation.type}"
