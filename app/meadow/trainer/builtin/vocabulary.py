"""The layers that describe the built-in models. Each framework supplies them.

They have Keras's names and arguments, and a value's `shape` is (None, ..., channels) in every framework.
"""

from typing import Any, Callable, List, NamedTuple

Layer = Callable[..., Any]  # makes a layer, which is then called on a value, or on a list of values


class Layers(NamedTuple):
    Dense: Layer
    Conv1D: Layer
    Conv2D: Layer
    Conv2DTranspose: Layer
    MaxPooling1D: Layer
    MaxPooling2D: Layer
    GlobalAveragePooling1D: Layer
    GlobalMaxPooling1D: Layer
    LayerNormalization: Layer
    Dropout: Layer
    ReLU: Layer
    Rescaling: Layer
    Flatten: Layer
    Reshape: Layer
    Cropping1D: Layer
    Cropping2D: Layer
    ZeroPadding1D: Layer
    ZeroPadding2D: Layer
    Add: Layer
    Subtract: Layer
    Multiply: Layer
    Maximum: Layer
    Concatenate: Layer
    log: Callable[[Any], Any]  # called on a value directly


def through(stack: List[Any], values: Any) -> Any:
    """Call each layer on the output of the one before."""
    for layer in stack:
        values = layer(values)
    return values
