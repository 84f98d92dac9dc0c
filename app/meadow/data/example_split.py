"""Assigns each example of a table, a folder of images or an array to a side: training or test."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from meadow.data.arrays import Array, by_value
from meadow.data.example_keys import uniform
from meadow.data.sides import TEST, TRAIN, UNKNOWN


@dataclass(frozen=True)
class Grouping:
    """A way to group the examples, such as by class, with the sides that each group must reach."""

    members: Array  # each example's group
    needs: Array  # by group and side, whether the group must have an example on that side

    def counts(self, sides: Array) -> Array:
        on_a_side = [self.members[sides == side] for side in (TRAIN, TEST)]
        return np.stack([np.bincount(each, minlength=len(self.needs)) for each in on_a_side], axis=1)


def split_examples(keys: Array, known: Array, groupings: Sequence[Grouping], share: float, seed: int) -> Array:
    """Return each example's side.

    A `known` example keeps its side. A new one's is drawn from its key, unless its group needs it on the other side.
    """
    draws, is_new = uniform(keys, seed), known == UNKNOWN
    sides = np.where(is_new, draws < share, known == TEST).astype(np.int8)
    counts = [grouping.counts(sides) for grouping in groupings]
    if not any((each.needs & (count == 0)).any() for each, count in zip(groupings, counts, strict=True)):
        return sides
    _, originals, copies = np.unique(keys, return_inverse=True, return_counts=True)
    for grouping, count in zip(groupings, counts, strict=True):
        groups = by_value(np.arange(len(keys)), grouping.members, len(grouping.needs))
        for group, side in np.argwhere(grouping.needs & (count == 0)):
            free = groups[group][is_new[groups[group]]]
            for other, held in zip(groupings, counts, strict=True):  # no group may lose its last example of a side
                theirs = other.members[free], 1 - side
                free = free[~other.needs[theirs] | (held[theirs] > copies[originals[free]])]
            if len(free) and not count[group, side]:
                nearest = free[np.abs(draws[free] - share).argmin()]
                moved = [nearest] if copies[originals[nearest]] == 1 else np.flatnonzero(keys == keys[nearest])
                sides[moved] = side
                for other, held in zip(groupings, counts, strict=True):
                    np.add.at(held, other.members[moved], (1, -1) if side == TRAIN else (-1, 1))
    return sides
