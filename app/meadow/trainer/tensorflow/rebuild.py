"""Builds the model of a blueprint. Keras 2 cannot read what Keras 3 saves, so there it is built layer by layer."""

import inspect
import json
import operator
from pathlib import Path
from typing import Any, Callable, Dict

import tensorflow as tf

from meadow.trainer.errors import Refusal, summary

keras = tf.keras

RENAMED = {("LeakyReLU", "negative_slope"): "alpha"}
# Activations that Keras 2 lacks, or defines differently.
ACTIVATIONS: Dict[str, Callable[..., Any]] = {
    "hard_sigmoid": lambda x: tf.nn.relu6(x + 3) / 6,
    "hard_silu": lambda x: x * tf.nn.relu6(x + 3) / 6,
    "leaky_relu": tf.nn.leaky_relu,
    "log_softmax": tf.nn.log_softmax,
    "relu6": tf.nn.relu6,
    "silu": tf.nn.silu,
}
# The operations that a saved model holds where the user did arithmetic on a layer's output.
OPERATIONS: Dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "TrueDivide": operator.truediv,
    "Divide": operator.truediv,
    "Negative": operator.neg,
    "GetItem": operator.getitem,
    "NotEqual": tf.not_equal,
    "Any": tf.reduce_any,
    "Log": tf.math.log,
    "Mean": tf.reduce_mean,
    "Sum": tf.reduce_sum,
    "Concatenate": tf.concat,
}


def rebuild(path: str) -> Any:
    blueprint = json.loads(Path(path).read_bytes())
    is_keras_3 = hasattr(keras, "ops")
    try:
        model = keras.utils.deserialize_keras_object(blueprint["keras3"]) if is_keras_3 else _model(blueprint["graph"])
    except (TypeError, ValueError) as error:
        raise _cannot("the model", error) from None
    try:
        arguments = _objects(blueprint["compile"])
    except (TypeError, ValueError, AttributeError) as error:
        raise _cannot("the model's loss, metrics or optimizer", error) from None
    if arguments:
        model.compile(**dict({"optimizer": "adam"}, **arguments))
    return model


def keras_class(module: str, name: str) -> Any:
    """Return the class of that name, or None if this Keras lacks it."""
    group = getattr(keras, [*module.split("."), ""][1], None)
    return getattr(group, name, None) or getattr(getattr(group, "schedules", None), name, None)


def _model(graph: Dict[str, Any]) -> Any:
    tensors = {
        each["tensor"]: keras.Input(each["shape"], dtype=each["dtype"], name=each["name"]) for each in graph["inputs"]
    }
    operations: Dict[str, Any] = {}
    for call in graph["calls"]:
        name = call["operation"]
        try:
            if name not in operations:
                operations[name] = _operation(graph["operations"][name])
            outputs = operations[name](*_decode(call["arguments"], tensors), **_decode(call["options"], tensors))
        except (TypeError, ValueError, AttributeError, KeyError) as error:
            raise _cannot(f"the layer {name!r} ({graph['operations'][name].get('class', 'a model')})", error) from None
        tensors.update(zip(call["outputs"], tf.nest.flatten(outputs)))
    takes, gives = _decode(graph["takes"], tensors), _decode(graph["gives"], tensors)
    return keras.Model(takes, gives, name=graph["name"], trainable=graph["trainable"])


def _operation(described: Dict[str, Any]) -> Any:
    if "graph" in described:
        return _model(described["graph"])
    if described["is_layer"]:
        return _objects(described)
    if described["class"] not in OPERATIONS:
        raise ValueError("it is an operation of keras.ops")
    options = {key: value for key, value in described["arguments"].items() if key != "name"}
    return lambda *arguments, **more: OPERATIONS[described["class"]](*arguments, **options, **more)


def _decode(encoded: Dict[str, Any], tensors: Dict[int, Any]) -> Any:
    ((kind, content),) = encoded.items()
    if kind in ("list", "tuple"):
        return {"list": list, "tuple": tuple}[kind](_decode(each, tensors) for each in content)
    if kind == "dict":
        return {key: _decode(each, tensors) for key, each in content.items()}
    if kind == "slice":
        return slice(*content)
    return tensors[content] if kind == "tensor" else Ellipsis if kind == "ellipsis" else content


def _objects(described: Any) -> Any:
    if isinstance(described, list):
        return [_objects(each) for each in described]
    if not isinstance(described, dict):
        return described
    if "class" not in described:
        return {key: _objects(value) for key, value in described.items()}
    name = described["class"]
    kind = keras_class(described["module"], name)
    if kind is None:
        raise ValueError(f"its Keras has no {name}")
    known = {"name", "trainable"} | {
        parameter for base in kind.__mro__ for parameter in inspect.signature(base.__init__).parameters
    }
    arguments = {}
    for key, value in described["arguments"].items():
        key = key if key in known else RENAMED.get((name, key), key)
        if key.endswith("activation") and isinstance(value, str):
            value = ACTIVATIONS.get(value, value)
        if (key in known or key not in described["usual"]) and (key != "dtype" or issubclass(kind, keras.layers.Layer)):
            arguments[key] = _objects(value)
    return kind(**arguments)


def _cannot(what: str, error: Exception) -> Refusal:
    hint = "Use what that TensorFlow has, or build the model in a task.py."
    return Refusal(f"TensorFlow {tf.__version__} cannot build {what}: {summary(error)}", hint)
