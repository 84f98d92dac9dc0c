"""The record of each example's side: whether it has been training data or test data.

The record is a sorted array of example keys, whose lowest bit is the side.
"""

import secrets
from pathlib import Path

import numpy as np

from meadow.data.arrays import Array
from meadow.files import replacing

UNKNOWN, TRAIN, TEST, BOTH = -1, 0, 1, 2
ABSENT_KEPT = 5_000_000  # the most entries kept for deleted examples, in case those come back
SIDE_BIT = np.uint64(1)


class Sides:
    def __init__(self, path: Path | None) -> None:
        """Load the record. Without a `path`, it is empty and is never saved."""
        self._path = path
        self._entries: Array = np.zeros(0, np.uint64)
        self.is_damaged = False
        if path and path.exists():
            try:
                self._entries = np.load(path).astype(np.uint64, casting="no")
            except (ValueError, EOFError, TypeError):
                self.is_damaged = True

    def __len__(self) -> int:
        return len(self._entries)

    def of(self, keys: Array) -> Array:
        """Return each key's recorded side: UNKNOWN, TRAIN, TEST or BOTH."""
        trained, tested = _among(keys & ~SIDE_BIT, self._entries), _among(keys | SIDE_BIT, self._entries)
        return (trained + 2 * tested.astype(np.int8) - 1).astype(np.int8)

    def of_rows(self, keys: Array, timed: Array | None) -> Array:
        """Return each row's recorded side. Its timed key is tried first, since that tells equal rows apart."""
        found = self.of(keys)
        if timed is None:
            return found
        exact = self.of(timed)
        return np.where(exact != UNKNOWN, exact, np.where(found == BOTH, UNKNOWN, found))

    def training_only(self) -> "Sides":
        """Return a copy without the test entries, which is never saved."""
        copy = Sides(None)
        copy._entries = self._entries[self._entries & SIDE_BIT == TRAIN]
        return copy

    def record(self, keys: Array, sides: Array) -> None:
        """Add the current examples with their sides, and save."""
        present = np.unique(keys & ~SIDE_BIT | sides.astype(np.uint64))
        self._save(np.concatenate([present, self._entries[~_among(self._entries, present)][:ABSENT_KEPT]]))

    def add(self, keys: Array, sides: Array) -> None:
        """Add entries without dropping any, and save."""
        self._entries = np.union1d(self._entries, keys & ~SIDE_BIT | sides.astype(np.uint64))
        self.create()

    def adopt(self, other: "Sides") -> None:
        """Copy another record's entries, which override any that disagree here, and save."""
        self._save(np.concatenate([other._entries, self._entries[other.of(self._entries) == UNKNOWN]]))

    def create(self) -> None:
        """Write the file, even if it has no entries."""
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # The draft has a unique name, since two runs on one machine may save at once.
            with replacing(self._path, f".{secrets.token_hex(4)}-") as draft:
                np.save(draft, self._entries)

    def _save(self, entries: Array) -> None:
        entries.sort()
        if not np.array_equal(entries, self._entries):
            self._entries = entries
            self.create()


def _among(values: Array, ordered: Array) -> Array:
    if not len(ordered):
        return np.zeros(len(values), bool)
    found: Array = ordered[np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)] == values
    return found
