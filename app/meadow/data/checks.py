"""Checks decoded arrays before training, for faults that would make it fail or silently learn nonsense."""

from pathlib import Path

import numpy as np

from meadow.data import limits
from meadow.data.arrays import Array, chunks, form, mapped
from meadow.errors import InputError
from meadow.trainer.packed_targets import is_packed

NUMBERS, TEXT = "biuf", "US"


def check_arrays(
    folder: Path, source: str, is_table: bool = False, targets_vary: bool = False, allows_nan: bool = False
) -> None:
    """Check the decoded .npy files in `folder`. Errors name `source`. Only a table's inputs may have gaps."""
    arrays = {file.stem: _open(file, source) for file in sorted(folder.glob("[xy]*.npy"))}
    if not arrays.keys() & {"x", "x_train"}:
        raise InputError(f"{source} holds no examples to train on", "Add some.")
    if any(name[0] == "x" and f"y{name[1:]}" not in arrays for name in arrays):
        hint = (
            "Give each example a target, as in (x, y). To learn from normal examples, set training.target to anomalies."
        )
        raise InputError(f"{source} holds examples without targets", hint)
    for name, array in arrays.items():
        if array.ndim == 0 or array.size == 0:
            raise InputError(f"{source}: {name} holds no examples", "Add examples, or leave an empty test part out.")
        limits.require_at_most(len(array), limits.EXAMPLES, "examples", source)
        limits.require_at_most(array[:1].nbytes, limits.EXAMPLE_BYTES, "bytes in an example", source)
        if not (_is_usable(name, array) or (targets_vary and name[0] == "y" and is_packed(array))):
            raise InputError(f"{source}: {name} holds {array.dtype} values", "Convert them to real numbers.")
        if name[0] == "y" and len(array) != len(inputs := arrays[f"x{name[1:]}"]):
            raise InputError(
                f"{source}: x{name[1:]} has {len(inputs):,} examples, but {name} has {len(array):,}",
                "Give each example one target. From load_data, give several targets as a dictionary by name.",
            )
        if name.endswith("_test") and form(array) != form(train := arrays[f"{name[0]}_train"]):
            raise InputError(
                f"{source}: an example in {name} is {array.dtype} {array.shape[1:]}, "
                f"but in {name[0]}_train it is {train.dtype} {train.shape[1:]}",
                "Prepare both parts in the same way.",
            )
        if any(each.dtype.kind == "S" for each in _fields(array)):
            _check_text(folder / f"{name}.npy", source)
        if not (allows_nan or (is_table and name[0] == "x")):
            _check_finite(folder / f"{name}.npy", source)


def _open(file: Path, source: str) -> Array:
    try:
        return mapped(file)
    except (ValueError, EOFError):
        raise InputError(
            f"{source}: {file.stem} holds Python objects or is damaged",
            "Give every example the same shape, and save with .astype('float32'), or .astype(str) for labels.",
        ) from None


def _fields(array: Array) -> list[Array]:
    return [array[name] for name in array.dtype.names] if array.dtype.names else [array]


def _is_usable(name: str, array: Array) -> bool:
    if name[0] == "y":
        return all(each.dtype.kind in NUMBERS + TEXT and each.size for each in _fields(array))
    return all(each.dtype.kind in NUMBERS for each in _fields(array)) or (array.dtype.kind == "U" and array.ndim == 1)


def _check_text(file: Path, source: str) -> None:
    try:
        for chunk in chunks(file):
            for texts in (each for each in _fields(chunk) if each.dtype.kind == "S"):
                np.char.decode(texts, "utf-8")
    except UnicodeDecodeError:
        raise InputError(f"{source}: {file.stem} is not UTF-8 text", "Save the labels as str, not as bytes.") from None


def _check_finite(file: Path, source: str) -> None:
    start = 0
    for chunk in chunks(file) if any(each.dtype.kind == "f" for each in _fields(mapped(file))) else ():
        for values in (each for each in _fields(chunk) if each.dtype.kind == "f"):
            with np.errstate(over="ignore"):  # a value too large for the model's float32 counts as infinite
                bad = ~np.isfinite(values.astype(np.float32))
            if bad.any():
                row = start + int(np.argwhere(bad)[0][0])
                raise InputError(
                    f"{source}: {file.stem}[{row}] holds NaN or infinity", "Remove or fill in such values."
                )
        start += len(chunk)
