"""Reads a sample: a few inputs, and what the source computed from them."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from meadow.data.arrays import Array
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.importing.files import read_npz
from meadow.importing.layers import shown
from meadow.importing.source import plain_name
from meadow.text import list_names

LAYERS = "layers/"
FORMAT = (
    "A sample is an NPZ file with `input` or `raw`, and with `output` or `layers/NAME` for each layer. "
    "See docs/import.md."
)


@dataclass(frozen=True)
class Sample:
    """`inputs` and `raw` have an array for each of the job's inputs, in Meadow's layout, or none."""

    inputs: list[Array]  # as the source took them
    raw: list[Array]  # the same examples, as the job's data holds them
    layers: dict[str, Array]  # by the source's names, in the order in which they ran
    output: Array | None


def read_sample(path: Path, schema: Schema) -> Sample:
    if not path.is_file():
        raise InputError(f"--sample {path}: there is no such file", FORMAT)
    arrays = read_npz(path)
    if broken := [name for name, array in arrays.items() if not array.size or not np.isfinite(array).all()]:
        raise InputError(f"{path}: {broken[0]} is empty, or has NaN or infinity", "Make the sample again.")
    inputs, raw = (_take_inputs(arrays, key, schema, path) for key in ("input", "raw"))
    output = arrays.pop("output", None)
    if others := [name for name in arrays if not name.startswith(LAYERS)]:
        raise InputError(f"{path} has arrays that are no part of a sample: {list_names(others)}", FORMAT)
    if not (inputs or raw) or (output is None and not arrays):
        raise InputError(f"{path} has no {'outputs' if inputs or raw else 'input'}", FORMAT)
    if len({len(each) for each in (*inputs, *raw)}) > 1:
        raise InputError(f"{path}: the inputs have different numbers of examples", "Give each the same examples.")
    if not any(np.ptp(each) for each in raw or inputs):
        raise InputError(f"{path}: the input has one value throughout, which hides mistakes", "Use real examples.")
    return Sample(inputs, raw, {plain_name(name.removeprefix(LAYERS)): each for name, each in arrays.items()}, output)


def _take_inputs(arrays: dict[str, Array], key: str, schema: Schema, path: Path) -> list[Array]:
    shapes = {f"{key}/{form.name}": form.shape for form in schema.inputs} or {key: schema.input_shape}
    if not any(name.partition("/")[0] == key for name in arrays):
        return []
    if missing := [name for name in shapes if name not in arrays]:
        raise InputError(f"{path} lacks {list_names(missing)}", "A sample has an array for each of the job's inputs.")
    return [
        _in_our_layout(arrays.pop(name).astype("float32"), tuple(shape), key == "input", f"{path}: {name}")
        for name, shape in shapes.items()
    ]


def _in_our_layout(array: Array, shape: tuple[int, ...], is_the_sources: bool, place: str) -> Array:
    given = array.shape[1:]
    has_channels_first = len(shape) > 1 and given == (shape[-1], *shape[:-1])
    if has_channels_first and (given != shape or is_the_sources):
        return np.moveaxis(array, 1, -1)
    if is_the_sources and len(shape) == 3 and shape[-1] in (3, 4) and given == (math.prod(shape),):
        return np.moveaxis(array.reshape(-1, shape[-1], *shape[:-1]), 1, -1)
    if array.ndim and math.prod(given) == math.prod(shape):
        sizes = [[size for size in each if size > 1] for each in (given, shape)]
        if sizes[0] == sizes[1] or min(map(len, sizes)) == 1:
            return array.reshape(-1, *shape)
    problem = f"{place} is {shown(array.shape)}, and the job's examples are {shown(shape)}"
    raise InputError(problem, "Give a batch of examples of that size. Their channels may come first.")
