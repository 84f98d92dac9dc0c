"""Random draws for DP-SGD. All come from the system's entropy, since the server knows every seed."""

import os
from typing import Any

import numpy as np

AT_ONCE = 1 << 16  # draws, which bounds the memory in use
MANTISSA, SPARE = 52, 12  # the bits of a 64-bit word


def secret_seeds(count: int) -> Any:
    """Return `count` seeds of 63 bits, for dropout and augmentation. They must never seed the noise or the sampling."""
    return (_words(count) >> np.uint64(1)).astype("int64")


def poisson_sample(rows: Any, rate: float) -> Any:
    """Return each of the `rows` independently, with a probability that is `rate` rounded down to 64 bits."""
    if rate >= 1:
        return rows
    below = np.uint64(int(rate * 2**64))
    parts = (rows[start : start + AT_ONCE] for start in range(0, len(rows), AT_ONCE))
    return np.concatenate([rows[:0], *(part[_words(len(part)) < below] for part in parts)])


def add_noise(values: Any, deviation: float) -> None:
    """Add Gaussian noise to a flat float64 array, in place."""
    for start in range(0, len(values), AT_ONCE):
        part = values[start : start + AT_ONCE]
        part += deviation * standard_normal(len(part))


def standard_normal(count: int) -> Any:
    """Return float64 draws by the Box-Muller transform."""
    pairs = (count + 1) // 2
    radius = np.sqrt(2 * _exponential(pairs))
    angle = (_words(pairs) >> np.uint64(11)) * (2 * np.pi / 2**53)
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[:count]


def _exponential(count: int) -> Any:
    """Return -log(u) for uniform u. Its exponent is drawn apart from its mantissa, so the tail has no end or gaps."""
    words = _words(count)
    mantissa = 1 - (words >> np.uint64(SPARE)) / 2.0 ** (MANTISSA + 1)  # above 1/2, and at most 1
    return _leading_zeros(words) * np.log(2) - np.log(mantissa)


def _leading_zeros(words: Any) -> Any:
    """Count the zeros that lead each word's spare bits. Where all are zero, the count goes on in a new word."""
    bits = (words & np.uint64(2**SPARE - 1)).astype("float64")
    zeros = SPARE - np.frexp(bits)[1]
    unfinished = np.flatnonzero(bits == 0)
    if len(unfinished):
        zeros[unfinished] += _leading_zeros(_words(len(unfinished)))
    return zeros


def _words(count: int) -> Any:
    return np.frombuffer(os.urandom(8 * count), "<u8")
