"""The keys of a decoded part's rows. With them, a record of sides can be consulted long after the data was split."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from meadow.data.arrays import Array, is_images, mapped
from meadow.data.dataset import Layout, Part
from meadow.data.decoding import Decoding
from meadow.data.example_keys import array_keys, mix, numbering_repeats, repeats_before
from meadow.data.options import Reading
from meadow.data.series_split import SeriesSplit
from meadow.data.sides import TEST, TRAIN, Sides
from meadow.files import sync

GIVEN = np.uint64(0x6A09E667F3BCC909)


@dataclass(frozen=True)
class RowKeys:
    keys: Array  # by stored row, as the record of sides knows it
    timed: Array | None  # the same with each row's time
    lines: Array | None  # a table's: the file and line of each row, which no setting changes
    spans: list[tuple[int, int]]  # of a time series
    length: int  # the rows in one example of a time series, and else 0
    recorded_length: int  # of the windows in the record

    @classmethod
    def of(cls, part: Part, layout: Layout, reading: Reading) -> Self:
        stored: dict[str, Array] = {}
        if _file(part.x).exists():
            with np.load(_file(part.x)) as archive:
                stored = dict(archive)
        keys = stored["keys"] if stored else array_keys(part.x)
        length = layout.window + (layout.horizon or 0) if layout.window else 0
        if not (length or is_media(layout, part)):
            keys = numbering_repeats(keys)
        spans = list(map(tuple, stored["spans"].tolist())) if "spans" in stored else [(0, len(keys))]
        recorded_length = (reading.split and reading.split.window) or length
        return cls(keys, stored.get("timed"), stored.get("lines"), spans, length, recorded_length)

    def as_given(self) -> Self:
        """Return the keys under which the data's own training part is recorded. They have no say in a later split."""
        timed = None if self.timed is None else mix(self.timed ^ GIVEN)
        return replace(self, keys=mix(self.keys ^ GIVEN), timed=timed)

    def identities(self) -> Array:
        """Return a distinct number for each row, which is the same whatever settings the data was read with."""
        numbers = self.keys if self.lines is None else self.lines
        return mix(numbers + repeats_before(numbers))

    def record_as_trained(self, record: Sides, rows: Array) -> Sides:
        """Record the examples that end at `rows` as training data, and return the record."""
        if self.length:
            self._series(record).remember(rows, rows[:0])
        else:
            keys = np.concatenate([each[rows] for each in (self.keys, self.timed) if each is not None])
            record.record(keys, np.full(len(keys), TRAIN))
        return record

    def sides(self, record: Sides) -> Array:
        """Return each row's recorded side. A row that is recorded on both sides counts as training data."""
        found, ever_trained = self._sides(record), self._sides(record.training_only()) == TRAIN
        return np.where(ever_trained & (found != TEST), TRAIN, found)

    def touching(self, chosen: Array, rows: Array) -> Array:
        """Return whether each example that ends at `rows` holds one of the `chosen` rows."""
        before = np.concatenate([[0], np.cumsum(chosen)])
        touches: Array = before[rows + 1] > before[rows + 1 - (self.length or 1)]
        return touches

    def _sides(self, record: Sides) -> Array:
        return self._series(record).known_rows() if self.length else record.of_rows(self.keys, self.timed)

    def _series(self, record: Sides) -> SeriesSplit:
        return SeriesSplit(self.keys, self.timed, self.spans, self.length, record, self.recorded_length)


def save_row_keys(decoding: Decoding) -> None:
    """Store the keys that a reader has made. Those of plain arrays can be made again from the arrays."""
    for part, keys in decoding.keys.items():
        found: dict[str, Mapping[str, Any]] = {
            "timed": decoding.timed_keys,
            "lines": decoding.lines,
            "spans": decoding.spans,
        }
        others = {name: np.asarray(by_part[part]) for name, by_part in found.items() if part in by_part}
        np.savez(file := _file(decoding.out / f"x{part}.npy"), allow_pickle=False, keys=keys, **others)
        sync(file)


def reader_keys(part: Part) -> Array:
    """Return the keys that `save_row_keys` stored, in which equal rows have one key."""
    if not _file(part.x).exists():
        return array_keys(part.x)
    with np.load(_file(part.x)) as archive:
        keys: Array = archive["keys"]
    return keys


def is_media(layout: Layout, part: Part) -> bool:
    """Whether the examples are images or sound, which are never equal by chance."""
    x = mapped(part.x)
    return layout.sixteen_bit or bool(layout.sound) or is_images(x) or bool(layout.from_dataset and x.ndim > 3)


def _file(x: Path) -> Path:
    return x.with_name(f"row_keys{x.stem[1:]}.npz")
