"""Whether a source's layer fits one of the model's, and the tensors that it gives that layer."""

import numpy as np

from meadow.data.arrays import Array
from meadow.errors import InputError
from meadow.importing.layers import (
    BATCH_NORM,
    BIAS,
    CHAINER,
    CONVOLUTION,
    COUNT,
    OTHER,
    PYTORCH,
    WEIGHT,
    ModelLayer,
    Pair,
    SourceLayer,
    shown,
)

NEUTRAL = {WEIGHT: 1, BIAS: 0, COUNT: 0}  # a layer with these values computes what one without the tensor does


def fits(layer: ModelLayer, source: SourceLayer) -> bool:
    if layer.kind == OTHER:
        shapes = {role: list(each.shape) for role, each in source.tensors.items()}
        return layer.copies_any and source.origin == PYTORCH and shapes == layer.shapes
    return layer.kind == source.kind and (layer.shape == source.shape or _is_chainers_depthwise(layer, source))


def tensors_for(pair: Pair) -> dict[str, Array]:
    """Return the layer's tensors in PyTorch's layout. Raise InputError if it has no place for one that matters."""
    layer, source, tensors = pair.layer, pair.source, dict(pair.source.tensors)
    for role, tensor in tensors.items():
        if layer.kind != OTHER and not np.isfinite(tensor).all():
            raise InputError(f"the source's {source.name} has NaN or infinity in its {role}", "Use an earlier save.")
        if role not in layer.shapes and role != COUNT and np.any(tensor != NEUTRAL.get(role)):
            problem = f"the source's {source.name} has a {role}, and the model's {layer.name} has none"
            raise InputError(problem, "Give that layer one. Nothing was written.")
    if _is_chainers_depthwise(layer, source):
        tensors[WEIGHT] = tensors[WEIGHT].swapaxes(0, 1).reshape(layer.shape)
    for role, shape in layer.shapes.items():
        if role not in tensors:
            tensors[role] = np.full(shape, NEUTRAL[role])
        if list(tensors[role].shape) != shape:
            problem = f"the {role} of the source's {source.name} is {shown(tensors[role].shape)}"
            raise InputError(f"{problem}, and the model's {layer.name} takes {shown(shape)}", "Check the map.")
        if pair.reorders and role != COUNT and (layer.kind == BATCH_NORM or role == WEIGHT):
            tensors[role] = tensors[role][..., layer.order]
    return {role: tensors[role] for role in layer.shapes}


def remarks(pair: Pair) -> list[str]:
    """Return what is done to the tensors, beyond a change of axes."""
    layer = pair.layer
    said = [f"no {role} in the source, so {NEUTRAL[role]}" for role in _missing(pair)]
    if layer.order and layer.flattened:
        flattened = f"after flattening {shown(layer.flattened)}"
        said.append(f"reordered {flattened}" if pair.reorders else f"order kept {flattened}, as the map says")
    return said


def _missing(pair: Pair) -> list[str]:
    return [role for role in pair.layer.shapes if role not in pair.source.tensors and role != COUNT]


def _is_chainers_depthwise(layer: ModelLayer, source: SourceLayer) -> bool:
    """Chainer's DepthwiseConvolution2D stores (multiplier, channels, height, width), unlike its grouped one."""
    if not (layer.channels and source.origin == CHAINER and source.kind == CONVOLUTION):
        return False
    return source.shape == (layer.shape[0] // layer.channels, layer.channels, *layer.shape[2:])
