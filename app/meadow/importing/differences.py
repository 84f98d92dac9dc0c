"""Finds where the model may compute something else than the source, although it has the same weights."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from meadow.data.schema import Schema
from meadow.importing.layers import CHAINER, POOLING, PYTORCH, ModelLayer, Window
from meadow.settings import BUILT_IN_MODELS
from meadow.text import list_names

EPSILONS = {CHAINER: 2e-5, PYTORCH: 1e-5}  # the defaults. A file of weights does not hold the value


class Difference(NamedTuple):
    layers: list[str]
    text: str

    def __str__(self) -> str:
        return f"{list_names(self.layers)}: {self.text}"


def differences(layers: Sequence[ModelLayer], origin: str) -> list[Difference]:
    by_text = defaultdict(list)
    for layer in layers:
        for text in _of_layer(layer, origin):
            by_text[text].append(layer.name)
    return [Difference(names, text) for text, names in by_text.items()]


def scaling(schema: Schema) -> str:
    """Return what Meadow does to the inputs before the model gets them."""
    if schema.inputs:
        each = (f"{form.name} by {form.divide_by:g}" for form in schema.inputs)
        return f"Meadow divides the inputs before the model gets them: {', '.join(each)}."
    if schema.scaled_by_model:
        return "The model scales its input itself, so Meadow passes raw values."
    own = "set training.scale: none, and scale them in the model"
    if schema.columns and any(column.mean or column.deviation != 1 for column in schema.columns):
        return f"Meadow standardises each column by this job's data. If the source took other values, {own}."
    if schema.pixel_scale and not schema.sixteen_bit_images:
        return f"Meadow divides pixels by 255 and subtracts {schema.pixel_scale[0]:g}. If the source did not, {own}."
    if schema.pixel_scale:
        return f"Meadow standardises 16-bit pixels by this job's data. If the source took other values, {own}."
    if schema.sound:
        return "Meadow gives the model samples from -1 to 1."
    if schema.divide_by != 1:
        start = f"Meadow divides pixels by {schema.divide_by:g}, so the model gets values from 0 to 1."
        return f"{start} If the source took others, as after subtracting a mean, scale them in the model."
    return "Meadow passes the inputs as they are. If the source took scaled ones, scale them in the model."


def output_scaling(model: str, schema: Schema) -> list[str]:
    """Return a warning if the model is a built-in one that ends by scaling its output to the data's quantities."""
    if model not in BUILT_IN_MODELS or not any(each.target_deviation for each in (schema, *schema.targets)):
        return []
    return [
        f"The built-in {model} scales its output by the target's deviation and mean in this job's data. "
        "If the source gives the quantity itself, set training.scale: none."
    ]


def _of_layer(layer: ModelLayer, origin: str) -> Iterator[str]:
    if layer.epsilon is not None and not math.isclose(layer.epsilon, usual := EPSILONS[origin]):
        yield f"epsilon is {layer.epsilon:g}, and {origin}'s default is {usual:g}. Give the model the source's value."
    if layer.doubt:
        yield layer.doubt
    if not (window := layer.window):
        return
    if _pads_unevenly(window):
        yield (
            f"with strides, Keras's `same` padding adds more after the input than before it, and {origin} adds the "
            "same on each side. Use a ZeroPadding layer, and then `valid` padding."
        )
    if origin == CHAINER and layer.kind == POOLING and "Max" in layer.type and _drops_the_end(window):
        fix = "ceil_mode=True" if layer.copies_any else "`same` padding, or a ZeroPadding layer at the end"
        yield (
            "Chainer's max-pooling rounds its output's size up, and this layer rounds it down. "
            f"Unless the source has cover_all=False, use {fix}."
        )


def _pads_unevenly(window: Window) -> bool:
    """Whether `same` padding starts the windows elsewhere than the usual padding of half a kernel does."""
    return window.padding is None and any(
        max((math.ceil(size / stride) - 1) * stride + span - size, 0) // 2 != (span - 1) // 2
        for size, span, stride in zip(window.sizes, window.spans, window.strides, strict=True)
    )


def _drops_the_end(window: Window) -> bool:
    if window.padding is None or window.rounds_up:
        return False
    axes = zip(window.sizes, window.padding, window.spans, window.strides, strict=True)
    return any((size + 2 * padding - span) % stride for size, padding, span, stride in axes)
