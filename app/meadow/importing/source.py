"""Groups a file's tensors into layers, and tells each layer's kind from its tensors' names and shapes."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from meadow.data.arrays import Array
from meadow.data.readers.folders import natural
from meadow.errors import InputError
from meadow.importing.files import FORMATS
from meadow.importing.layers import (
    BATCH_NORM,
    BIAS,
    CHAINER,
    CONVOLUTION,
    COUNT,
    DENSE,
    MEAN,
    OTHER,
    PYTORCH,
    VARIANCE,
    WEIGHT,
    SourceLayer,
)
from meadow.text import list_names, printable

CHAINER_ROLES = {
    "W": WEIGHT,
    "b": BIAS,
    "gamma": WEIGHT,
    "beta": BIAS,
    "avg_mean": MEAN,
    "avg_var": VARIANCE,
    "N": COUNT,
}
WRAPPERS = re.compile(r"^/?((module|_orig_mod)\.|predictor/)*")  # DataParallel, torch.compile and Chainer's Classifier
ROOT = "(model)"  # the name of a layer that is the whole model


def plain_name(name: str) -> str:
    return WRAPPERS.sub("", name) or ROOT


def source_layers(tensors: dict[str, Array], path: Path) -> list[SourceLayer]:
    """Return the layers in the file's order. Chainer's order means nothing, so its layers go by name."""
    is_chainer = any(name.rpartition("/")[2] in ("W", "avg_mean") for name in tensors)
    if not is_chainer and not any(re.search(r"(^|\.)(weight|running_mean)[^.]*$", name) for name in tensors):
        found = f"Its arrays are {list_names(list(tensors))}." if tensors else "It is empty."
        raise InputError(f"{path} has no layers as Chainer or PyTorch names them", printable(f"{found} {FORMATS}"))
    stay_apart = len({plain_name(name) for name in tensors}) == len(tensors)
    grouped: dict[str, dict[str, Array]] = defaultdict(dict)
    for name, tensor in tensors.items():
        layer, _, role = (plain_name(name) if stay_apart else name).rpartition("/" if is_chainer else ".")
        grouped[layer or ROOT][CHAINER_ROLES.get(role, role) if is_chainer else role] = np.asarray(tensor)
    names = sorted(grouped, key=natural) if is_chainer else list(grouped)
    return [
        SourceLayer(name, _kind(grouped[name]), grouped[name], CHAINER if is_chainer else PYTORCH) for name in names
    ]


def _kind(tensors: dict[str, Array]) -> str:
    roles, shapes = set(tensors), {each.shape for role, each in tensors.items() if role != COUNT}
    if {MEAN, VARIANCE} <= roles <= {MEAN, VARIANCE, WEIGHT, BIAS, COUNT} and len(shapes) == 1:
        return BATCH_NORM
    if {WEIGHT} <= roles <= {WEIGHT, BIAS} and tensors[WEIGHT].ndim > 1 and tensors[WEIGHT].dtype.kind == "f":
        return DENSE if tensors[WEIGHT].ndim == 2 else CONVOLUTION
    return OTHER
