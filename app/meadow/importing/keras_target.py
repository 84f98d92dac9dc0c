"""A Keras model as the target of an import."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import tensorflow as tf

from meadow.data.arrays import Array
from meadow.export.calls import Call, record_calls
from meadow.importing.keras_order import Orders
from meadow.importing.layers import (
    BATCH_NORM,
    BIAS,
    CONVOLUTION,
    DENSE,
    MEAN,
    OTHER,
    POOLING,
    VARIANCE,
    WEIGHT,
    ModelLayer,
    Window,
)
from meadow.trainer.tensorflow.patching import replaced
from meadow.trainer.tensorflow.weights import leaf_layers

keras = tf.keras.layers
DEPTHWISE = (keras.DepthwiseConv1D, keras.DepthwiseConv2D)
KINDS = {
    DENSE: (keras.Dense,),
    CONVOLUTION: (keras.Conv1D, keras.Conv2D, keras.Conv3D, *DEPTHWISE),
    BATCH_NORM: (keras.BatchNormalization,),
    POOLING: tuple(getattr(keras, f"{how}Pooling{rank}D") for how in ("Max", "Average") for rank in (1, 2, 3)),
}
ROLES = {
    "kernel": WEIGHT,
    "gamma": WEIGHT,
    "bias": BIAS,
    "beta": BIAS,
    "moving_mean": MEAN,
    "moving_variance": VARIANCE,
}
KEPT_AS_IT_IS = (
    "its input is flattened from axes that come from no image and no convolution, so its weights keep their order. "
    "That is wrong if the source had those axes in another order."
)
UNFLATTENED = (
    "its input is a dense layer's output in another shape. Reshape that with channels first, as the source does, "
    "and then move the channels with a Permute layer."
)


class KerasTarget:
    def __init__(self, learner: Any) -> None:
        self._model, self._inputs = learner.model, learner.inputs
        leaves = [layer for layer in leaf_layers(self._model) if not isinstance(layer, keras.InputLayer)]
        self._paths: dict[int, list[str]] = {id(layer): [] for layer in leaves}
        for layer, path in _paths(self._model, ""):
            self._paths.get(id(layer), []).append(path)
        counts = Counter(layer.name for layer in leaves)
        self._named: dict[str, Any] = {}
        for layer in leaves:
            name = layer.name if counts[layer.name] == 1 else self._paths[id(layer)][0]
            self._named[f"{name}#{len(self._named)}" if name in self._named else name] = layer
        self._names = {id(layer): name for name, layer in self._named.items()}

    def layers(self) -> list[ModelLayer]:
        calls, orders = self._traced()
        called = [self._describe(call.layer, call, orders) for call in calls]
        others = [layer for layer in self._named.values() if not any(call.layer is layer for call in calls)]
        inner = {id(each) for layer in self._named.values() for each in layer.weights}
        loose = {each.path: list(each.shape) for each in self._model.weights if id(each) not in inner}
        own = [ModelLayer(self._model.name, "weights of its own", OTHER, loose, is_called=False)] if loose else []
        return [*own, *called, *(self._describe(layer, None, orders) for layer in others)]

    def fill(self, layer: str, role: str, tensor: Array) -> None:
        variable = _variables(self._named[layer])[role]
        if tensor.ndim > 1:  # from (out, in, *kernel) to (*kernel, in, out), which a depthwise layer splits otherwise
            tensor = tensor.transpose(*range(2, tensor.ndim), 1, 0).reshape(variable.shape)
        variable.assign(tensor.astype(variable.dtype))

    def trace(self, batch: Any) -> dict[str, Array]:
        before_activation: dict[int, Any] = {}
        results: list[Any] = []

        def watched(layer: Any) -> Any:
            activation = layer.activation
            return lambda values: (before_activation.setdefault(id(layer), values), activation(values))[1]

        with ExitStack() as stack:
            for layer in self._named.values():
                if _kind(layer) in (DENSE, CONVOLUTION):
                    stack.enter_context(replaced(vars(layer), {"activation": watched(layer)}))
            calls = self._first_calls(tf.nest.map_structure(tf.constant, batch), results)
        arrays = {"final": np.asarray(results[0], "float32")} if len(results) == 1 else {}
        for at, call in enumerate(call for call in calls if _variables(call.layer)):
            layer, name = call.layer, self._names[id(call.layer)]
            arrays[f"outputs/{name}"] = _channels_first(before_activation.get(id(layer), call.output), layer)
            if at == 0 or _kind(layer) == BATCH_NORM:
                arrays[f"inputs/{name}"] = _channels_first(call.tensors[0], layer)
        return arrays

    def save(self, path: str) -> None:
        """Save without the optimizer, whose learning rate would replace that of the run."""
        self._model.optimizer, self._model.compiled = None, False
        vars(self._model).pop("_compile_config", None)
        (self._model.save if path.endswith(".keras") else self._model.save_weights)(path)

    def _first_calls(self, batch: Any, results: list[Any]) -> list[Call]:
        calls = record_calls(self._model, lambda: results.extend(tf.nest.flatten(self._model(batch, training=False))))
        return [call for call in calls if call.key[1] == 0 and call.tensors]

    def _traced(self) -> tuple[list[Call], Orders]:
        calls: list[Call] = []
        inputs: list[Any] = []

        def run(batch: Any) -> None:
            inputs[:], calls[:] = tf.nest.flatten(batch), self._first_calls(batch, [])

        tf.function(run, autograph=False).get_concrete_function(
            tf.nest.map_structure(tf.constant, self._inputs.filled())
        )
        images = [each for each in inputs if len(each.shape) == 4 and each.shape[-1] in (1, 3, 4)]
        convolved = [call.output for call in calls if _channel_axis(call.layer) == -1 and len(call.output.shape) > 2]
        mixed = [call.output for call in calls if _kind(call.layer) == DENSE]
        return calls, Orders(inputs, [*images, *convolved], mixed)

    def _describe(self, layer: Any, call: Call | None, orders: Orders) -> ModelLayer:
        kind, given = _kind(layer), call.tensors[0] if call else None
        order = orders.of(given) if call and kind in (DENSE, BATCH_NORM) else None
        doubt = None
        if call and kind == DENSE and orders.was_flattened_as_it_is(given):
            doubt = KEPT_AS_IT_IS
        elif call and kind == CONVOLUTION and orders.comes_from_rows(given):
            doubt = UNFLATTENED
        return ModelLayer(
            self._names[id(layer)],
            type(layer).__name__,
            kind,
            _shapes(layer),
            aliases=[layer.name, *self._paths[id(layer)]],
            is_called=call is not None,
            channels=_channels(layer),
            epsilon=layer.epsilon if kind == BATCH_NORM else None,
            window=_window(layer, given) if call and kind in (CONVOLUTION, POOLING) else None,
            order=order.places.tolist() if order else None,
            flattened=order.flattened if order else None,
            doubt=doubt,
        )


def _paths(parent: Any, prefix: str) -> Iterator[tuple[Any, str]]:
    """Yield each layer with each path to it: by the layers' names, and by the attributes of the user's own classes."""
    names = [(child, child.name) for child in parent._flatten_layers(include_self=False, recursive=False)]
    for attribute, value in {} if type(parent).__module__.startswith("keras") else vars(parent).items():
        held = {f"{attribute}.{at}": each for at, each in enumerate(value)} if isinstance(value, list) else {}
        held = {} if attribute.startswith("_") else held or {attribute: value}
        names += [(each, name) for name, each in held.items() if isinstance(each, keras.Layer)]
    for child, name in names:
        yield child, prefix + name
        yield from _paths(child, f"{prefix}{name}/")


def _kind(layer: Any) -> str:
    is_plain = all(each.name in ROLES for each in layer.weights)  # not with LoRA, or once quantized
    return next((kind for kind, classes in KINDS.items() if is_plain and isinstance(layer, classes)), OTHER)


def _variables(layer: Any) -> dict[str, Any]:
    if _kind(layer) != OTHER:
        return {ROLES[each.name]: each for each in layer.weights}
    return {} if hasattr(layer, "adapt") else {each.path: each for each in layer.weights}  # those come from data


def _shapes(layer: Any) -> dict[str, list[int]]:
    shapes = {role: list(each.shape) for role, each in _variables(layer).items()}
    if shapes and _kind(layer) in (DENSE, CONVOLUTION):
        *kernel, inputs, outputs = shapes[WEIGHT]
        shapes[WEIGHT] = [inputs * outputs, 1, *kernel] if isinstance(layer, DEPTHWISE) else [outputs, inputs, *kernel]
    return shapes


def _channels(layer: Any) -> int | None:
    if _kind(layer) != CONVOLUTION or not layer.weights:
        return None
    inputs = int(layer.kernel.shape[-2])
    return inputs if isinstance(layer, DEPTHWISE) else layer.groups if inputs == 1 and layer.groups > 1 else None


def _window(layer: Any, given: Any) -> Window | None:
    sizes = list(given.shape[1:-1] if _channel_axis(layer) == -1 else given.shape[2:])
    kernel = getattr(layer, "pool_size", None) or layer.kernel_size
    dilations = getattr(layer, "dilation_rate", [1] * len(kernel))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    padding = None if layer.padding == "same" else [0] * len(spans)
    return None if None in sizes else Window(sizes, spans, list(layer.strides), padding)


def _channel_axis(layer: Any) -> int | None:
    """Return the axis of a layer's channels, where the source's layer has them first."""
    if hasattr(layer, "strides") and hasattr(layer, "data_format"):
        return -1 if layer.data_format == "channels_last" else 1
    return None


def _channels_first(tensor: Any, layer: Any) -> Array:
    axis = layer.axis if _kind(layer) == BATCH_NORM else _channel_axis(layer)
    return np.moveaxis(values, axis, 1) if (values := np.asarray(tensor, "float32")).ndim > 2 and axis else values
