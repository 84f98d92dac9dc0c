"""Real numbers as 64-bit words, so that the sum of the words modulo 2**64 gives the sum of the numbers."""

import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from meadow.secure_sum.masks import AT_ONCE, Words

MOST_DEVICES = 1 << 15  # in one sum. A word has room for no more
STEP = 32  # each of a number's words counts units 2**STEP times as large as the one before

Reals = NDArray[np.float64]


class FixedPoint(NamedTuple):
    """Each word holds the whole number, in its own unit and modulo 2**64. A coarser word undoes a finer one's wrap.

    The coarser words get noise, which the finest word corrects. Without it, they would show the sum of the devices'
    rounded numbers, which says more than the sum does.
    """

    lowest: int  # the finest unit is 2**lowest
    words: int

    @property
    def largest(self) -> float:
        """The bound on one device's numbers."""
        return 2.0 ** (self.lowest + STEP * (self.words - 1) + 63) / MOST_DEVICES / 2

    def holds(self, values: Reals) -> bool:
        return bool((np.abs(values) <= self.largest).all())  # NaN fails too

    def encode(self, values: Reals, secret: bytes) -> Words:
        """Return the words. The noise follows from the `secret`, so that a repeated request gets the same words."""
        if not self.holds(values):
            raise OverflowError
        words = np.empty((self.words, len(values)), np.uint64)
        for place in range(self.words):
            whole = np.rint(np.ldexp(values, -self.lowest - STEP * place))
            high = np.floor(np.ldexp(whole, -STEP))
            words[place] = np.mod(high, 2.0**STEP).astype(np.uint64) << np.uint64(STEP)
            words[place] += (whole - np.ldexp(high, STEP)).astype(np.uint64)
        noise = np.frombuffer(hashlib.shake_256(secret).digest(2 * words[1:].size), "<i2")
        words[1:] += noise.astype(np.int64).view(np.uint64).reshape(words[1:].shape)
        return words.ravel()

    def decode(self, summed: Words) -> Reals:
        words = summed.reshape(self.words, -1)
        total = words[-1].view(np.int64).astype(np.float64)
        for place in reversed(range(self.words - 1)):
            rest = (words[place] - (words[place + 1] << np.uint64(STEP))).view(np.int64)
            total = np.ldexp(total + (rest >> STEP), STEP) + (rest & (2**STEP - 1))  # in halves, which a float holds
        return np.asarray(np.ldexp(total, self.lowest))


COUNTS = FixedPoint(0, 1)
FIGURES = FixedPoint(-64, 6)  # from 5e-20 to 1e43, which is beyond any 32-bit float
LARGE_CHANGES = FixedPoint(-50, 2)

SHORT_BYTES = 6
SHORT_UNIT = 2.0**-46


def encode_short(values: Reals, share: float = 1.0) -> Words:
    """Encode `share` times the values, in words of which `SHORT_BYTES` travel. The sum must stay between -2 and 2."""
    words = np.empty(len(values), np.int64)
    for start in range(0, len(values), AT_ONCE):
        words[start : start + AT_ONCE] = np.rint(share * values[start : start + AT_ONCE] / SHORT_UNIT)
    return words.view(np.uint64)


def decode_short(summed: Words) -> Reals:
    spare = 64 - 8 * SHORT_BYTES
    values = np.empty(len(summed))
    for start in range(0, len(summed), AT_ONCE):
        part = slice(start, start + AT_ONCE)
        values[part] = ((summed[part] << np.uint64(spare)).view(np.int64) >> spare) * SHORT_UNIT
    return values
