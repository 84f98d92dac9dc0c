"""Reads the finite `tf.data` sets that a user's `load_data` returns."""

from typing import Any

import numpy as np
import tensorflow as tf

from meadow.trainer.errors import Refusal
from meadow.trainer.user_task import MOST_BYTES_UNCOUNTED, MOST_EXAMPLES

READ_AT_ONCE = 256


def read_tf_data(loaded: Any, place: str) -> Any:
    """Return `loaded` with a pair of arrays in place of each data set."""
    if isinstance(loaded, tf.data.Dataset):
        return _arrays(loaded, place)
    if isinstance(loaded, (tuple, list)) and len(loaded) == 2 and all(isinstance(d, tf.data.Dataset) for d in loaded):
        return tuple(_arrays(each, place) for each in loaded)
    return loaded


def _arrays(dataset: Any, place: str) -> Any:
    what, length = f"{place}: the tf.data set that load_data returned", int(dataset.cardinality())
    if length == tf.data.INFINITE_CARDINALITY:
        raise Refusal(f"{what} has no end", "Remove repeat(): training.epochs does that.")
    has_targets = not isinstance(dataset.element_spec, tf.TensorSpec)
    if has_targets and (not isinstance(dataset.element_spec, tuple) or len(dataset.element_spec) != 2):
        raise Refusal(f"{what} does not hold pairs", "Make each element (inputs, target), without sample weights.")
    batches, size, count = [], 0, 0
    for batch in (dataset if _is_batched(dataset) else dataset.batch(READ_AT_ONCE)).as_numpy_iterator():
        batches.append(batch)
        size, count = size + sum(each.nbytes for each in tf.nest.flatten(batch)), count + len(tf.nest.flatten(batch)[0])
        if count > MOST_EXAMPLES or (length < 0 and size > MOST_BYTES_UNCOUNTED):
            problem = f"{what} has not ended after {count:,} examples and {size >> 20:,} MiB, which is Meadow's limit"
            raise Refusal(
                problem, "Make it finite. If it is, give its length with tf.data.experimental.assert_cardinality."
            )
    if len({tuple(each.shape[1:] for each in tf.nest.flatten(batch)) for batch in batches}) != 1:
        raise Refusal(f"{what} is empty, or its batches differ in shape", "Pad every example to one length.")
    whole = tf.nest.map_structure(lambda *parts: _as_text(np.concatenate(parts)), *batches)
    return (_named(whole[0], "input"), _named(whole[1], "output")) if has_targets else (whole, None)


def _named(arrays: Any, prefix: str) -> Any:
    return {f"{prefix}_{at}": each for at, each in enumerate(arrays)} if isinstance(arrays, tuple) else arrays


def _is_batched(dataset: Any) -> bool:
    """Whether the set yields batches, judged by its last batch or unbatch step, or else by an open first axis."""
    shapes = [spec.shape for spec in tf.nest.flatten(dataset.element_spec)]
    if not all(shape.rank != 0 for shape in shapes):
        return False
    return _comes_from_batching(dataset) or all(shape.rank and shape[0] is None for shape in shapes)


def _comes_from_batching(dataset: Any) -> bool:
    name, sources = type(dataset).__name__.lower(), dataset._inputs()
    if "batch" in name:
        return "unbatch" not in name
    return bool(sources) and all(map(_comes_from_batching, sources))


def _as_text(array: Any) -> Any:
    return np.char.decode(array.astype(bytes), "utf-8") if array.dtype == object else array
