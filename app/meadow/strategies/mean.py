"""A weighted mean that takes one vector at a time, in any order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

AT_ONCE = 1 << 14  # what fits the processor's cache


class _Sum:
    """Keeps what each addition rounds away (Knuth's two-sum).

    So the sum is exact, and the same in any order, unless its terms differ by a factor of about 1e13 or more.
    """

    def __init__(self, size: int) -> None:
        self._rounded, self._lost = np.zeros(size), np.zeros(size)

    def add(self, vector: NDArray[Any], factor: float) -> None:
        for start in range(0, len(vector), AT_ONCE):
            part = slice(start, start + AT_ONCE)
            before, term = self._rounded[part], vector[part] * np.float64(factor)
            after = before + term
            taken = after - before
            self._lost[part] += (before - (after - taken)) + (term - taken)
            self._rounded[part] = after

    def total(self) -> NDArray[np.float64]:
        return self._rounded + self._lost


class RunningMean:
    def __init__(self, size: int) -> None:
        self._sum, self._weight = _Sum(size), _Sum(1)

    def add(self, vector: NDArray[Any], weight: float) -> None:
        self._sum.add(vector, weight)
        self._weight.add(np.ones(1), weight)

    def value(self) -> NDArray[np.float64]:
        total = self._sum.total()
        total /= self._weight.total()
        return total
