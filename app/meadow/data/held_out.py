"""Finds the examples that a model has not trained on. Nothing here writes to a record of sides."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from meadow.data.arrays import Array
from meadow.data.dataset import Dataset
from meadow.data.options import Reading
from meadow.data.row_keys import RowKeys, reader_keys
from meadow.data.sides import BOTH, TEST, TRAIN, Sides

WINDOWS_IN_A_GROUP = 5  # end to end. A block of the default split is a little shorter, and so stays whole


@dataclass(frozen=True)
class HeldOut:
    """Some examples of a data set's test part."""

    dataset: Dataset
    reading: Reading
    keys: RowKeys
    rows: Array

    @classmethod
    def test_part(cls, dataset: Dataset, reading: Reading) -> Self:
        test = dataset.parts["test"]
        return cls(dataset, reading, RowKeys.of(test, dataset.layout, reading), test.rows)

    def without_trained(self, record: Sides) -> Self:
        """Drop the examples that the record has as training data, by Meadow's split or by the data's own."""
        keys, train = self.keys, self.dataset.parts["train"]
        if self.reading.private:
            trained = np.isin(record.of(reader_keys(self.dataset.parts["test"])), (TRAIN, BOTH))
            return replace(self, rows=self.rows[~keys.touching(trained, self.rows)])
        trained, at_an_edge = keys.as_given().sides(record) == TRAIN, np.zeros(len(self.rows), bool)
        if train.x != self.dataset.parts["test"].x:
            if (trained := trained | (keys.sides(record) == TRAIN)).any():
                # A row that is in both of the data's own parts has not moved, and may be equal by chance.
                present = RowKeys.of(train, self.dataset.layout, self.reading).record_as_trained(
                    Sides(None), train.rows
                )
                trained &= keys.sides(present) != TRAIN
        elif self.reading.holdout == 1:  # otherwise the record has made the split
            trained |= (sides := keys.sides(record)) == TRAIN
            # The run did not test on a window that reaches beyond a test block.
            at_an_edge = keys.touching(sides == TEST, self.rows) & keys.touching(sides != TEST, self.rows)
        return replace(self, rows=self.rows[~(keys.touching(trained, self.rows) | at_an_edge)])

    def newer_than(self, present_then: Sides | None) -> Self:
        """Drop the examples that hold a row which was there already. Without a record of those, drop all."""
        is_old = self.keys.sides(present_then) == TRAIN if present_then else np.ones(len(self.keys.keys), bool)
        return replace(self, rows=self.rows[~self.keys.touching(is_old, self.rows)])

    def groups(self) -> Array:
        """Number the examples' groups from 0. Copies share a group, and so do windows that overlap."""
        span = self.keys.length or self.dataset.layout.overlap
        if span < 2 or not len(self.rows):
            return np.unique(self.keys.keys[self.rows], return_inverse=True)[1]
        ends = np.sort(self.rows)
        is_first = np.diff(ends, prepend=-span) >= span
        stretch, firsts, lasts = np.cumsum(is_first) - 1, ends[is_first], ends[np.roll(is_first, -1)]
        lengths = lasts - firsts + 1
        pieces = np.maximum(1, lengths // (WINDOWS_IN_A_GROUP * span))
        piece = (ends - firsts[stretch]) * pieces[stretch] // lengths[stretch]
        numbers: Array = np.cumsum(is_first | (np.diff(piece, prepend=0) != 0)) - 1
        return numbers[np.searchsorted(ends, self.rows)]


def in_common(several: list[HeldOut]) -> list[HeldOut]:
    """Return each cut down to the examples that all have, in one and the same order."""
    identities = [each.keys.identities()[each.rows] for each in several]
    shared = identities[0]
    for others in identities[1:]:
        shared = shared[np.isin(shared, others)]
    orders = [np.argsort(each) for each in identities]
    return [
        replace(each, rows=each.rows[order[np.searchsorted(own, shared, sorter=order)]])
        for each, own, order in zip(several, identities, orders, strict=True)
    ]
