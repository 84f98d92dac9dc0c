"""Reads and writes .npy files in chunks, so that they need not fit in memory."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

CHUNK_BYTES = 1 << 22

Array = NDArray[Any]


def mapped(path: Path) -> Array:
    array: Array = np.load(path, mmap_mode="r")
    return array


def rows_in_a_chunk(row_bytes: int) -> int:
    return max(1, CHUNK_BYTES // max(row_bytes, 1))


def chunks(path: Path, rows: Array | None = None) -> Iterator[Array]:
    """Yield the array, or its `rows`, in chunks. Each chunk maps the file anew, since mapped pages count as memory."""
    step, count = rows_in_a_chunk(mapped(path)[:1].nbytes), len(mapped(path) if rows is None else rows)
    for start in range(0, count, step):
        yield np.array(mapped(path)[slice(start, start + step) if rows is None else rows[start : start + step]])


class _Escaped(list[Any]):
    """A structured dtype's fields, written in ASCII. A .npy header is Latin-1, and a column may have any name."""

    def __repr__(self) -> str:
        return ascii(list(self))


def write_header(file: IO[bytes], dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    described = np.lib.format.dtype_to_descr(dtype)
    header = {"descr": _Escaped(described) if dtype.names else described, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def as_one_array(inputs: dict[str, Array]) -> Array:
    """Join several inputs, or several targets, as the fields of one array, so that a row is still one example."""
    if len(inputs) == 1:
        return next(iter(inputs.values()))
    fields = [(name, array.dtype, array.shape[1:]) for name, array in inputs.items()]
    joined = np.empty(len(next(iter(inputs.values()))), fields)
    for name, array in inputs.items():
        joined[name] = array
    return joined


class Unlike(ValueError):
    """Raised for rows whose kind or shape differs from that of the rows already written."""


class ArrayWriter:
    """Appends rows to a .npy file, which is valid after every `append`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0
        self._blank: Array | None = None

    def append(self, rows: Array) -> None:
        if self._blank is None:
            self._blank = rows[:0].copy()
            self.path.write_bytes(b"")
        if rows.dtype != self._blank.dtype or rows.shape[1:] != self._blank.shape[1:]:
            if form(rows) != form(self._blank):
                raise Unlike(f"{form(rows)}, where those before are {form(self._blank)}")
            self._widen(self._blank.astype(np.result_type(self._blank, rows)))
        self.count += len(rows)
        with self.path.open("r+b") as file:
            write_header(file, self._blank.dtype, (self.count, *rows.shape[1:]))  # NumPy pads the header
            file.seek(0, 2)
            file.write(rows.astype(self._blank.dtype, copy=False).tobytes())

    def convert(self, change: Callable[[Array], Array]) -> None:
        """Rewrite the rows written so far, passing each chunk through `change`."""
        if self._blank is not None:
            changed = ArrayWriter(self.path.with_suffix(".changed"))
            changed.append(blank := change(self._blank))
            for chunk in chunks(self.path):
                changed.append(change(chunk))
            changed.path.replace(self.path)
            self._blank = blank

    def _widen(self, blank: Array) -> None:
        """Convert the written rows to a wider dtype, for longer text or for a fraction among whole numbers."""
        if self._blank is not None and blank.dtype != self._blank.dtype:
            self.convert(lambda rows: rows.astype(blank.dtype))


def by_value(rows: Array, values: Array, count: int = 0) -> list[Array]:
    """Group the rows by their value, from 0 up. Each group keeps the rows' order."""
    return np.split(rows[np.argsort(values, kind="stable")], np.cumsum(np.bincount(values, minlength=count))[:-1])


def form(array: Array) -> str:
    """Describe the kind and shape that all examples must share.

    8-bit images are scaled and other numbers are not, so the two count as different kinds.
    """
    if array.dtype.names:
        return " and ".join(f"{name}: {form(array[name])}" for name in array.dtype.names)
    kind = "text" if array.dtype.kind in "US" else "8-bit images" if is_images(array) else "numbers"
    return f"{kind} of shape {array.shape[1:]}"


def is_images(array: Array) -> bool:
    return array.dtype == np.uint8 and array.ndim in (3, 4)
