"""Writes examples to .npy files one at a time, so that a data set need not fit in memory."""

import struct
from pathlib import Path
from typing import IO, Any, Dict, Iterator, List, Optional

import numpy as np

from meadow.trainer.packed_targets import LENGTHS, Tagged, pack, unpack

Arrays = Dict[str, Any]  # one example's inputs or targets, by name

LARGEST_WHOLE = 2**24  # batches pass through float32, which holds no more
BOX_NAMES = {"box", "boxes", "bbox", "bboxes"}
NUMBERS = (bool, int, float)


class Unfit(Exception):
    """An example cannot be stored. The message completes "example 7 …", and quotes none of its values."""

    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(problem)
        self.hint = hint


def plain_array(value: Any) -> Any:
    """Return an array of a type that every framework has. Fractions become float32, as the weights are."""
    array = np.asarray(value)
    kind = array.dtype.kind
    if kind not in "biuf":
        raise Unfit("holds an array that is not of real numbers", "Convert it to a tensor of floats or whole numbers.")
    return array.astype(
        "float32" if kind == "f" else "int64" if kind == "u" and array.itemsize > 1 else array.dtype.name
    )


def is_numbers(value: Any) -> bool:
    """Whether this is a list of numbers, or a list of such lists of one shape."""
    if not isinstance(value, (list, tuple)) or not value:
        return False
    if all(isinstance(each, (*NUMBERS, np.number)) for each in value):
        return True
    return all(map(is_numbers, value)) and len({np.shape(each) for each in value}) == 1


class Forms:
    """The names, shapes and types that all examples share."""

    def __init__(self, arrays: Arrays) -> None:
        self.shapes = {name: each.shape for name, each in arrays.items()}
        self.dtypes = {name: each.dtype for name, each in arrays.items()}

    def has_shapes_of(self, arrays: Arrays) -> bool:
        return self.shapes == {name: each.shape for name, each in arrays.items()}

    def described(self) -> List[Dict[str, Any]]:
        return [
            {
                "name": name if len(self.shapes) > 1 else "",
                "dtype": "str" if dtype.kind == "U" else dtype.name,
                "shape": self.shapes[name],
            }
            for name, dtype in self.dtypes.items()
        ]

    def row(self, arrays: Arrays) -> bytes:
        for each in arrays.values():
            if each.dtype.kind == "i" and each.size and max(int(each.max()), -int(each.min())) > LARGEST_WHOLE:
                hint = "Number such values from 0, or scale them to floats, or leave them out."
                raise Unfit(f"holds a whole number beyond {LARGEST_WHOLE:,}, which would be rounded", hint)
        return b"".join(arrays[name].astype(dtype, copy=False).tobytes() for name, dtype in self.dtypes.items())

    def header(self, count: int) -> bytes:
        """Return the header of a .npy file in which several arrays are the fields of one row."""
        fields = [(name, dtype.str, self.shapes[name]) for name, dtype in self.dtypes.items()]
        return _header(fields, count, ()) if len(fields) > 1 else _header(fields[0][1], count, fields[0][2])


def _header(descr: Any, count: int, shape: Any) -> bytes:
    """Return a header whose length does not depend on `count`, which older NumPy's does."""
    sizes = "".join(f"{size}, " for size in shape)
    text = f"{{'descr': {descr!a}, 'fortran_order': False, 'shape': ({count:20}, {sizes}), }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode()


class Targets:
    """Learns from all the targets whether they are arrays of one shape, and then writes them in the form that suits."""

    def __init__(self) -> None:
        self.forms: Optional[Forms] = None
        self.vary = False
        self._longest = 0

    def add(self, target: Any, spool: IO[bytes]) -> bytes:
        """Append the target to a scratch file, and return its bytes."""
        row, arrays = pack(target), None if self.vary else _as_arrays(target)
        spool.write(row)
        self._longest = max(self._longest, len(row))
        self.vary = not (arrays and self._fits(arrays))
        return row

    def write(self, spool: IO[bytes], count: int, path: Path) -> None:
        forms = None if self.vary else self.forms
        with path.open("wb") as file:
            file.write(forms.header(count) if forms else _header(f"|V{self._longest}", count, ()))
            for row in _rows(spool, count):
                file.write(forms.row(_as_arrays(unpack(row))) if forms else row.ljust(self._longest, b"\0"))

    def _fits(self, arrays: Arrays) -> bool:
        forms = self.forms = self.forms or Forms(arrays)
        if not forms.has_shapes_of(arrays):
            return False
        for name, each in arrays.items():
            if each.dtype != forms.dtypes[name]:  # a longer name, or a fraction among whole numbers
                if (each.dtype.kind == "U") != (forms.dtypes[name].kind == "U"):
                    return False
                wider = np.promote_types(each.dtype, forms.dtypes[name])
                forms.dtypes[name] = np.dtype("float32") if wider.kind == "f" else wider
        return True


def _rows(spool: IO[bytes], count: int) -> Iterator[bytes]:
    spool.seek(0)
    for _ in range(count):
        start = spool.read(LENGTHS.size)
        yield start + spool.read(LENGTHS.unpack(start)[0] - LENGTHS.size)


def _as_arrays(target: Any) -> Arrays:
    """Return a target as named arrays, or {} if it is of a kind whose length varies.

    Boxes count as that kind even where every image has one, since another device's images may have more.
    """
    if isinstance(target, str):
        return {"": np.array(target or " ")}
    if isinstance(target, tuple):
        target = {f"output_{at}": each for at, each in enumerate(target)}
    arrays = {}
    for name, each in target.items() if isinstance(target, dict) else [("", target)]:
        each = each.array if isinstance(each, Tagged) else each
        is_array = isinstance(each, (*NUMBERS, np.ndarray)) or is_numbers(each)
        if not is_array or not np.size(each) or (name in BOX_NAMES and np.ndim(each) > 1):
            return {}
        arrays[str(name)] = plain_array(each)
    return arrays
