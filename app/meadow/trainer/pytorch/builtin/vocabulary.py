"""The built-in models' vocabulary of layers, in PyTorch."""

from typing import Any, Callable, List, Sequence, Tuple

import numpy as np
import torch
from torch import nn

from meadow.trainer.builtin.vocabulary import Layers
from meadow.trainer.pytorch.builtin.graph import Value
from meadow.trainer.pytorch.builtin.operations import Operation, Rescale, concatenate, crop, largest
from meadow.trainer.pytorch.builtin.weighted import Convolution, Dense, TransposedConvolution, padded


def _layer(function: Callable[..., Value], *fixed: Any) -> Callable[..., Any]:
    """Turn function(value, options) into layer(options)(value)."""
    return lambda *options, **named: lambda value: function(value, *fixed, *options, **named)


def _whole(value: Value) -> Value:
    """Return the value with its full shape, in the order that it has."""
    return value.ordered(value.first)


def _max_pooled(value: Value, padding: str = "valid") -> Value:
    (*places, channels), rounds_up = value.sizes, padding == "same"
    module = (nn.MaxPool1d if len(places) == 1 else nn.MaxPool2d)(2, ceil_mode=rounds_up)
    return value.ordered(True).then("pool", module, [*((size + rounds_up) // 2 for size in places), channels])


def _reduced(value: Value, function: Callable[..., Any], data_format: str = "channels_last") -> Value:
    value, over = _whole(value), 1 if data_format == "channels_last" else 2
    return value.then(function.__name__, Operation(function, value.axis(over)), [value.sizes[2 - over]])


def _normalized(value: Value, axis: int, epsilon: float, center: bool, scale: bool) -> Value:
    value = value.ordered(first=axis == 1)  # which makes that axis of a window the tensor's last
    return value.then("norm", nn.LayerNorm(value.held[-1], epsilon, elementwise_affine=center or scale))


def _rescaled(value: Value, scale: Any, offset: Any = 0.0) -> Value:
    is_by_channel = np.ndim(scale) or np.ndim(offset)
    return (value.ordered(False) if is_by_channel else _whole(value)).then("rescale", Rescale(scale, offset))


def _flattened(value: Value) -> Value:
    """An image is flattened channel by channel, as in any PyTorch model. Only a dense layer ever reads the result."""
    count = [int(np.prod(value.sizes))]
    if value.first and len(value.sizes) == 3:
        return value.then("flatten", nn.Flatten(), count)
    return value.reshaped(count)


def _cropped(value: Value, margins: Sequence[Tuple[int, int]]) -> Value:
    for axis, (before, after) in enumerate(margins, 1):
        if before or after:
            value, sizes = _whole(value), list(value.sizes)
            sizes[axis - 1] -= before + after
            value = value.then("crop", Operation(crop, value.axis(axis), before, before + sizes[axis - 1]), sizes)
    return value


def _combined(values: List[Value], function: Callable[..., Any]) -> Value:
    one, other = (value.ordered(values[0].first) for value in values)
    return one.then(function.__name__, Operation(function), list(map(max, one.sizes, other.sizes)), other)


def _concatenated(values: List[Value], axis: int = -1) -> Value:
    one, *others = (value.ordered(values[0].first) for value in values)
    sizes, place = list(one.sizes), axis % len(one.shape) - 1
    sizes[place] = sum(value.sizes[place] for value in values)
    return one.then("concatenate", Operation(concatenate, one.axis(axis)), sizes, *others)


PYTORCH = Layers(
    Dense=Dense,
    Conv1D=Convolution,
    Conv2D=Convolution,
    Conv2DTranspose=TransposedConvolution,
    MaxPooling1D=_layer(_max_pooled),
    MaxPooling2D=_layer(_max_pooled),
    GlobalAveragePooling1D=_layer(_reduced, torch.mean),
    GlobalMaxPooling1D=_layer(_reduced, largest),
    LayerNormalization=_layer(_normalized),
    Dropout=_layer(lambda value, rate: _whole(value).then("dropout", nn.Dropout(rate))),
    ReLU=_layer(lambda value: _whole(value).then("relu", nn.ReLU())),
    Rescaling=_layer(_rescaled),
    Flatten=_layer(_flattened),
    Reshape=_layer(Value.reshaped),
    Cropping1D=_layer(lambda value, margin: _cropped(value, [margin])),
    Cropping2D=_layer(_cropped),
    ZeroPadding1D=_layer(lambda value, margin: padded(value, [margin])),
    ZeroPadding2D=_layer(padded),
    Add=_layer(_combined, torch.add),
    Subtract=_layer(_combined, torch.sub),
    Multiply=_layer(_combined, torch.mul),
    Maximum=_layer(_combined, torch.max),
    Concatenate=_layer(_concatenated),
    log=lambda value: _whole(value).then("log", Operation(torch.log)),
)
