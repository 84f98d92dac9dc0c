"""Finds what would make training fail, or quietly learn nonsense, before it starts."""

from pathlib import Path

import numpy as np

from meadow.data.dataset import Array, mapped
from meadow.errors import InputError

NUMBERS, TEXT = "biuf", "US"
CHUNK_BYTES = 1 << 24


def check_arrays(folder: Path, source: str) -> None:
    """Checks the decoded .npy files in `folder`. Errors name `source`, which is what the user knows."""
    arrays = {file.stem: _open(file, source) for file in sorted(folder.glob("[xy]*.npy"))}
    for name, array in arrays.items():
        if array.ndim == 0 or array.size == 0:
            raise InputError(f"{source}: {name} holds no examples", "Add examples, or leave an empty test part out.")
        if array.dtype.kind not in NUMBERS and (name[0] == "x" or array.dtype.kind not in TEXT):
            raise InputError(f"{source}: {name} holds {array.dtype} values", "Convert them to real numbers.")
        if name[0] == "y" and len(array) != len(inputs := arrays[f"x{name[1:]}"]):
            raise InputError(
                f"{source}: x{name[1:]} has {len(inputs):,} examples, but {name} has {len(array):,}",
                "Give each example one target.",
            )
        if name.endswith("_test") and _form(array) != _form(train := arrays[f"{name[0]}_train"]):
            raise InputError(
                f"{source}: an example in {name} is {array.dtype} {array.shape[1:]}, "
                f"but in {name[0]}_train it is {train.dtype} {train.shape[1:]}",
                "Prepare both parts in the same way.",
            )
        _check_finite(array, name, source)


def _open(file: Path, source: str) -> Array:
    try:
        return mapped(file)
    except (ValueError, EOFError):
        raise InputError(
            f"{source}: {file.stem} holds Python objects or is damaged",
            "Give every example the same shape, and save with .astype('float32'), or .astype(str) for labels.",
        ) from None


def _form(array: Array) -> tuple[object, ...]:
    # 8-bit images are scaled and other numbers are not, so the two must not be mixed.
    return array.shape[1:], array.dtype.kind in TEXT, array.ndim > 2 and array.dtype == np.uint8


def _check_finite(array: Array, name: str, source: str) -> None:
    if array.dtype.kind != "f":
        return
    step = max(1, CHUNK_BYTES // array[0].nbytes)
    for start in range(0, len(array), step):
        with np.errstate(over="ignore"):  # too large for the model's float32 counts as infinite
            bad = ~np.isfinite(array[start : start + step].astype(np.float32))
        if bad.any():
            row = start + int(np.argwhere(bad)[0][0])
            raise InputError(f"{source}: {name}[{row}] holds NaN or infinity", "Remove or fill in such values.")
