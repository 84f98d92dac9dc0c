"""Describes a Keras layer as layers of a light model's head. A class or an option that is not listed is refused."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from meadow.export.calls import Call
from meadow.trainer.errors import Refusal
from meadow.trainer.numpy.activations import ELEMENTWISE
from meadow.trainer.numpy.description import Spec, not_light

keras = tf.keras

Naming = Callable[[Any], Any]  # gives a variable's name in the description

RENAMED = {"swish": "silu", "hard_swish": "hard_silu"}
LEAKY_SLOPE = 0.2  # of keras.activations.leaky_relu
# These decide nothing in a round, or are checked for the whole model.
IGNORED = ("name", "trainable", "dtype", "seed")
IGNORED_ENDINGS = ("_initializer", "_regularizer", "_constraint")
FREEZE = "Freeze it and every layer before it, so that only dense layers train."


def describe_call(call: Call, naming: Naming) -> list[Spec]:
    """Return layers that compute the same. The first reads the call's tensors, and each other the one before it."""
    layer, kind = call.layer, type(call.layer).__name__
    if kind not in LAYERS or type(layer) is not getattr(keras.layers, kind):
        if "Random" in kind or "Dropout" in kind or "Gaussian" in kind:
            fix = "Remove it. If it is inside a frozen model, call that model with training=False."
            raise not_light(f"the layer {layer.name!r} ({kind}) draws random numbers in training", fix)
        where = "trains" if layer.trainable_weights else "comes after a layer that trains or drops out"
        fix = f"{FREEZE} Call a frozen model with training=False, and put any Dropout after it."
        raise not_light(f"the layer {layer.name!r} ({kind}) {where}, and NumPy has no such layer", fix)
    describe, *known = LAYERS[kind]
    for key, value in layer.get_config().items():
        if value and key not in (*IGNORED, *known) and not key.endswith(IGNORED_ENDINGS):
            raise _unsupported(layer, key)
    described: list[Spec] = describe(call, naming)
    return described


def _unsupported(layer: Any, option: str) -> Refusal:
    return not_light(f"NumPy lacks the `{option}` of the layer {layer.name!r}", "Leave that option at its default.")


def _function(name: str, **options: Any) -> list[Spec]:
    return [{"kind": "activation", "function": name, **options}]


def _activation(call: Call, naming: Naming) -> list[Spec]:
    function = call.layer.activation
    own = getattr(function, "__name__", "")
    name = RENAMED.get(own, own)
    if function is not getattr(keras.activations, own, None) or name not in (*ELEMENTWISE, "softmax", "log_softmax"):
        fix = "Use the name of a usual one, such as relu, gelu, tanh, sigmoid or softmax."
        raise not_light(f"NumPy lacks the activation of the layer {call.layer.name!r}", fix)
    return [] if name == "linear" else _function(name, alpha=LEAKY_SLOPE if name == "leaky_relu" else 1.0)


def _dense(call: Call, naming: Naming) -> list[Spec]:
    dense = {"kind": "dense", "kernel": naming(call.layer.kernel), "bias": naming(call.layer.bias)}
    return [dense, *_activation(call, naming)]


def _relu(call: Call, naming: Naming) -> list[Spec]:
    most, slope = call.layer.max_value, float(call.layer.negative_slope)
    if most is not None and (most != 6 or slope):
        raise _unsupported(call.layer, "max_value")
    return _function("leaky_relu", alpha=slope) if slope else _function("relu" if most is None else "relu6")


def _require_last_axis(call: Call) -> None:
    if call.layer.axis not in (-1, len(call.output.shape) - 1):
        raise _unsupported(call.layer, "axis")


def _softmax(call: Call, naming: Naming) -> list[Spec]:
    _require_last_axis(call)
    return _function("softmax")


def _dropout(call: Call, naming: Naming) -> list[Spec]:
    return [{"kind": "dropout", "rate": float(call.layer.rate)}] if call.options.get("training") else []


def _reshape(call: Call, naming: Naming) -> list[Spec]:
    if getattr(call.layer, "data_format", None) == "channels_first":
        raise _unsupported(call.layer, "data_format")
    return [{"kind": "reshape", "shape": list(call.output.shape[1:])}]


def _rescale(scale: Any, offset: Any) -> list[Spec]:
    return [{"kind": "rescale", "scale": np.asarray(scale).tolist(), "offset": np.asarray(offset).tolist()}]


def _normalization(call: Call, naming: Naming) -> list[Spec]:
    mean = np.asarray(tf.get_static_value(call.layer.mean))
    deviation = np.maximum(np.sqrt(tf.get_static_value(call.layer.variance)), keras.config.epsilon())
    return _rescale(deviation, mean) if call.layer.invert else [*_rescale(1, -mean), *_rescale(1 / deviation, 0)]


def _crop(call: Call, naming: Naming) -> list[Spec]:
    start = call.layer.cropping[0]
    return [{"kind": "crop", "axis": 1, "start": start, "stop": start + call.output.shape[1]}]


def _average(call: Call, naming: Naming) -> list[Spec]:
    if call.layer.data_format != "channels_last":
        raise _unsupported(call.layer, "data_format")
    return [{"kind": "mean", "axes": list(range(1, len(call.tensors[0].shape) - 1)), "keep": call.layer.keepdims}]


def _of_two(call: Call, naming: Naming) -> list[Spec]:
    if len(call.tensors) != 2 or len({len(each.shape) for each in call.tensors}) != 1:
        problem = f"the layer {call.layer.name!r} does not join exactly two tensors with the same number of axes"
        raise not_light(problem, "Join them two at a time.")
    return [{"kind": type(call.layer).__name__.lower()}]


def _norm(kind: str, layer: Any, naming: Naming) -> Spec:
    return {"kind": kind, "epsilon": layer.epsilon, "gamma": naming(layer.gamma), "beta": naming(layer.beta)}


def _layer_norm(call: Call, naming: Naming) -> list[Spec]:
    return [_norm("layer_norm", call.layer, naming) | {"axes": np.ravel(call.layer.axis).tolist()}]


def _batch_norm(call: Call, naming: Naming) -> list[Spec]:
    _require_last_axis(call)
    layer = call.layer
    stored = {"mean": naming(layer.moving_mean), "variance": naming(layer.moving_variance), "momentum": layer.momentum}
    is_frozen = not (layer.trainable and call.options.get("training"))
    return [_norm("batch_norm", layer, naming) | stored | {"frozen": is_frozen}]


# Each class's describer, then the keys of its config that the describer takes into account.
LAYERS: dict[str, tuple[Any, ...]] = {
    "Dense": (_dense, "units", "activation", "use_bias"),
    "Activation": (_activation, "activation"),
    "ReLU": (_relu, "max_value", "negative_slope"),
    "LeakyReLU": (lambda call, _: _function("leaky_relu", alpha=float(call.layer.negative_slope)), "negative_slope"),
    "ELU": (lambda call, _: _function("elu", alpha=float(call.layer.alpha)), "alpha"),
    "Softmax": (_softmax, "axis"),
    "Identity": (lambda *_: [],),
    "Dropout": (_dropout, "rate"),
    "Flatten": (_reshape, "data_format"),
    "Reshape": (_reshape, "target_shape"),
    "Rescaling": (lambda call, _: _rescale(call.layer.scale, call.layer.offset), "scale", "offset"),
    "Normalization": (_normalization, "axis", "mean", "variance", "invert"),
    "Cropping1D": (_crop, "cropping"),
    "GlobalAveragePooling1D": (_average, "data_format", "keepdims"),
    "GlobalAveragePooling2D": (_average, "data_format", "keepdims"),
    "Concatenate": (lambda call, _: [{"kind": "concatenate", "axis": call.layer.axis}], "axis"),
    **dict.fromkeys(["Add", "Subtract", "Multiply", "Maximum"], (_of_two,)),
    "LayerNormalization": (_layer_norm, "axis", "epsilon", "center", "scale"),
    "BatchNormalization": (_batch_norm, "axis", "momentum", "epsilon", "center", "scale", "renorm_momentum"),
}
