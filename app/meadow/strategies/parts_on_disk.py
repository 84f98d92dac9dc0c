"""Keeps parts of a long float64 vector in a file, for a sum that would otherwise take twice the memory."""

import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

ITEM_BYTES = 8


class PartsOnDisk:
    """Works as a dictionary of parts by their starts. The file has no name, so even a crash leaves nothing behind."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)
        self._sizes: dict[int, int] = {}

    def __iter__(self) -> Iterator[int]:
        return iter(self._sizes)

    def __contains__(self, start: int) -> bool:
        return start in self._sizes

    def __getitem__(self, start: int) -> NDArray[np.float64]:
        self._file.seek(ITEM_BYTES * start)
        return np.frombuffer(self._file.read(ITEM_BYTES * self._sizes[start]), count=self._sizes[start])

    def __setitem__(self, start: int, values: NDArray[np.float64]) -> None:
        self._file.seek(ITEM_BYTES * start)
        self._file.write(values.data)
        self._sizes[start] = len(values)


def _discard(file: BinaryIO) -> None:
    with suppress(OSError):  # on a full disk, closing tries the last write again
        file.close()
