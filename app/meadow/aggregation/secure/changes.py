"""A device's change in the weights, in units that follow from the round's weights alone, which every device has."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from meadow.aggregation.secure.fixed_point import Reals
from meadow.runs.checkpoints import Flat, Manifest, trainable_count

ROOM = 64  # a tensor's unit is at least so many times its largest weight
SMALLEST = 0.06  # stands in for the largest weight of a tensor that is near 0, such as a new bias


class Change(NamedTuple):
    trainable: Reals  # in each tensor's unit, so nearly always between -1 and 1
    statistics: Reals  # as they are, since a variance can leap from 1 to 1e12 in one round

    @property
    def largest(self) -> float:
        """The largest size of a trainable weight's change."""
        return _largest(self.trainable, 0)

    @property
    def is_large(self) -> bool:
        return self.largest > 1


def change_between(before: Flat, after: Flat, manifest: Manifest) -> Change:
    count = trainable_count(manifest)
    change = Change(np.empty(count), np.empty(len(before) - count))
    for place, values, unit in _tensors(before, change, manifest):
        np.subtract(after[place], before[place], out=values, dtype=np.float64)
        values /= unit
    return change


def changed(before: Flat, change: Change, manifest: Manifest) -> Reals:
    after = np.empty(len(before))
    for place, values, unit in _tensors(before, change, manifest):
        np.multiply(values, unit, out=after[place])
    after += before
    return after


def _tensors(weights: Flat, change: Change, manifest: Manifest) -> Iterator[tuple[slice, Reals, float]]:
    """Yield each tensor's place in the weights, its part of the change, and its unit.

    A unit is a power of 2, so that dividing by it rounds nothing.
    """
    start, (trainable, statistics) = 0, change
    for entry in (entry for entry in manifest if entry["kind"] != "frozen"):
        size = math.prod(entry["shape"])
        place = slice(start, start := start + size)
        if entry["kind"] == "trainable":
            yield place, trainable[:size], math.ldexp(ROOM, math.frexp(_largest(weights[place], SMALLEST))[1])
            trainable = trainable[size:]
        else:
            yield place, statistics[:size], 1.0
            statistics = statistics[size:]


def _largest(values: Flat | Reals, least: float) -> float:
    return float(np.maximum(values.max(initial=least), -values.min(initial=0)))  # np.abs would copy them
