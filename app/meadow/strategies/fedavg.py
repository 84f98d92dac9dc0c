"""FedAvg, from McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data"."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meadow.strategies.parts_on_disk import PartsOnDisk

Vector = NDArray[Any]
LEAST_DONE = 0.1  # bounds `mean_weight`, or a device that took one step would hold the model in place
AT_ONCE = 1 << 14  # values that fit the processor's cache


@dataclass(frozen=True)
class Update:
    device: str
    weights: Vector
    examples: int
    metrics: Mapping[str, float] = field(default_factory=dict)
    done: float = 1.0  # the share of its steps that it took within the time budget
    importance: float = 1.0  # under class weights, its examples' mean weight over the fleet's

    @property
    def mean_weight(self) -> float:
        """The update's weight in the mean. It is raised if the time budget cut the training short."""
        return self.examples * self.importance / math.sqrt(max(self.done, LEAST_DONE))

    say = mean_weight  # its released name


class FedAvg:
    """Takes the weighted mean of the updates. They come sorted by device, so their order of arrival cannot matter."""

    round = 0  # the round being aggregated

    @cached_property
    def state(self) -> dict[str, Vector]:
        """Arrays that must outlast a round. They are saved with each checkpoint."""
        return {}

    def device_options(self) -> dict[str, Any]:
        """Return options for the devices: `mu` for FedProx's term, or `loss_before` to have that metric reported."""
        return {}

    def combine(self, updates: Sequence[Update]) -> Vector:
        """Combine the updates into one vector. Statistics, such as batch normalisation's, go through this alone."""
        if len(updates) == 1:
            return updates[0].weights.astype(np.float64)
        mean = RunningMean(len(updates[0].weights))
        for update in updates:
            mean.add(update.weights, update.mean_weight)
        return mean.value(in_place=True)

    def step(self, weights: Vector, updates: Sequence[Update]) -> Vector:
        """Return the next trainable weights, from those that the round began with."""
        return self.combine(updates)


class RunningMean:
    """A weighted mean that takes one vector at a time, in any order."""

    def __init__(self, size: int, scratch: Path | None = None) -> None:
        """With a `scratch` folder, the sum keeps its rounding errors on disk, and so takes half the memory."""
        self._sum, self._weight = _Sum(size, scratch), _Sum(1)

    def add(self, vector: NDArray[Any], weight: float) -> None:
        self._sum.add(vector, weight)
        self._weight.add(np.ones(1), weight)

    def value(self, in_place: bool = False) -> NDArray[np.float64]:
        """Return the mean. If it is made `in_place` of the sum, this object is of no further use."""
        total = self._sum.total(in_place)
        total /= self._weight.total(in_place)
        return total


class _Sum:
    """A sum that keeps what each addition rounds away (Knuth's two-sum).

    It is exact, and the same in any order, unless its terms differ by a factor of about 1e13 or more.
    """

    def __init__(self, size: int, scratch: Path | None = None) -> None:
        self._rounded = np.zeros(size)
        # By the start of each part that has lost anything. With a few whole-number factors, most parts lose nothing.
        self._lost: dict[int, Vector] | PartsOnDisk = PartsOnDisk(scratch) if scratch else {}

    def add(self, vector: NDArray[Any], factor: float) -> None:
        for start in range(0, len(vector), AT_ONCE):
            part = slice(start, start + AT_ONCE)
            before, term = self._rounded[part], vector[part] * np.float64(factor)
            after = before + term
            taken = after - before
            lost = (before - (after - taken)) + (term - taken)
            self._rounded[part] = after
            if (lost != 0).any():
                self._lost[start] = lost + self._lost[start] if start in self._lost else lost

    def total(self, in_place: bool) -> NDArray[np.float64]:
        total = self._rounded if in_place else self._rounded.copy()
        for start in self._lost:
            total[start : start + AT_ONCE] += self._lost[start]
        if in_place:
            del self._rounded, self._lost
        return total
