"""Rice codes for several lists of whole numbers, without a loop over the numbers.

A number's lowest bits are written as they are, and the rest in unary. All the low bits come first, so that the ones
in what follows mark where each number ends.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
WIDEST = 24  # low bits


def best_width(numbers: Numbers) -> tuple[int, int]:
    """Return how many low bits give the shortest code, and that code's length in bits."""
    near = min((int(numbers.sum()) // max(len(numbers), 1)).bit_length(), WIDEST)
    widths = range(max(near - 2, 0), near + 1)
    length, width = min((int((numbers >> width).sum()) + (width + 1) * len(numbers), width) for width in widths)
    return width, length


def encode(flags: NDArray[np.bool_], lists: Sequence[Numbers], widths: Sequence[int]) -> bytes:
    """Return the flags, a bit each, and then the lists."""
    pairs = list(zip(lists, widths, strict=True))
    low = [((numbers[:, None] >> np.arange(width)) & 1).astype(bool).ravel() for numbers, width in pairs]
    ends = np.cumsum(np.concatenate([numbers >> width for numbers, width in pairs]) + 1)
    unary = np.zeros(ends.max(initial=0), bool)
    unary[ends - 1] = True
    return np.packbits(np.concatenate([flags, *low, unary])).tobytes()


def decode(
    code: memoryview, flags: int, counts: Sequence[int], widths: Sequence[int]
) -> tuple[NDArray[np.bool_], list[Numbers]]:
    """Return the flags and the lists. Raise ValueError unless the code holds exactly so many."""
    bits, pairs = np.unpackbits(np.frombuffer(code, np.uint8)), list(zip(counts, widths, strict=True))
    fixed = flags + sum(count * width for count, width in pairs)
    high = np.diff(np.flatnonzero(bits[fixed:]), prepend=-1).astype(np.int64) - 1
    if len(high) != sum(counts) or len(bits) < fixed or max(widths) > WIDEST:
        raise ValueError("the code does not hold these lists")
    lists, start = [], flags
    for count, width in pairs:
        low = bits[start : (start := start + count * width)].reshape(count, width)
        lists.append((high[:count] << width) + low @ (1 << np.arange(width, dtype=np.int64)))
        high = high[count:]
    return bits[:flags].astype(bool), lists
