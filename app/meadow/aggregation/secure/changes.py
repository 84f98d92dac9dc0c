"""A device's change in the weights, in units that follow from the round's weights alone, which every device has."""

import math
from typing import NamedTuple

import numpy as np

from meadow.aggregation.secure.fixed_point import Reals
from meadow.runs.checkpoints import Flat, Manifest, trainable_mask

ROOM = 64  # a tensor's unit is at least so many times its largest weight
SMALLEST = 0.06  # stands in for the largest weight of a tensor that is near 0, such as a new bias


class Change(NamedTuple):
    trainable: Reals  # in each tensor's unit, so nearly always between -1 and 1
    statistics: Reals  # as they are, since a variance can leap from 1 to 1e12 in one round

    @property
    def is_large(self) -> bool:
        return bool((np.abs(self.trainable) > 1).any())


def change_between(before: Flat, after: Flat, manifest: Manifest) -> Change:
    trainable, change = trainable_mask(manifest), after.astype(np.float64) - before
    return Change(change[trainable] / _units(before, manifest), change[~trainable])


def changed(before: Flat, change: Change, manifest: Manifest) -> Reals:
    trainable, after = trainable_mask(manifest), before.astype(np.float64)
    after[trainable] += change.trainable * _units(before, manifest)
    after[~trainable] += change.statistics
    return after


def _units(weights: Flat, manifest: Manifest) -> Reals:
    """Return each trainable weight's unit. It is a power of 2, so that dividing by it rounds nothing."""
    units, sizes, start = [], [], 0
    for entry in (entry for entry in manifest if entry["kind"] != "frozen"):
        tensor = weights[start : (start := start + math.prod(entry["shape"]))]
        if entry["kind"] == "trainable":
            units.append(math.ldexp(ROOM, math.frexp(np.abs(tensor).max(initial=SMALLEST))[1]))
            sizes.append(len(tensor))
    return np.repeat(np.array(units), np.array(sizes, int))
