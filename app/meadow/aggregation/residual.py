"""The residual of error feedback: what rounding left out of one message, and is added to the next.

It is kept as bfloat16, the upper half of a float32. That halves its memory and its writes, at any scale.
"""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from meadow.runs.checkpoints import Flat

Halves = NDArray[np.uint16]
HALF = np.dtype("<u2")
LARGEST = 1e38  # rounding a larger value could make it infinite


class Residual(Protocol):
    """Places count the trainable weights alone. Each part is read before it is written, and written in order."""

    def read(self, start: int, count: int) -> Flat: ...

    def write(self, start: int, values: Flat) -> None: ...


class ResidualInMemory:
    def __init__(self, halves: Halves) -> None:
        """The array is changed in place."""
        self._halves = halves

    def read(self, start: int, count: int) -> Flat:
        return from_halves(self._halves[start : start + count])

    def write(self, start: int, values: Flat) -> None:
        self._halves[start : start + len(values)] = to_halves(values)


def to_halves(values: Flat) -> Halves:
    """Round to bfloat16. NaN and infinity become 0, so that they spoil no later message."""
    bits = np.where(np.abs(values) < LARGEST, values, np.float32(0)).view(np.uint32)
    return ((bits + np.uint32(0x8000)) >> 16).astype(HALF)


def from_halves(halves: Halves) -> Flat:
    return (halves.astype(np.uint32) << 16).view(np.float32)
