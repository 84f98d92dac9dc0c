"""Decides from a table's text which rows are held out, before anything is guessed about its columns.

A log is held out in blocks. A block starts at a row whose key says so, and takes the rows that follow in its file.
Both are held-out rows, so no training row has a say in where a block lies.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from meadow.data.arrays import Array
from meadow.data.decoding import Decoding
from meadow.data.example_keys import digest, mix
from meadow.data.private.record import PrivateRecord, read_differently
from meadow.data.readers.cells import NOTHING, cell_key
from meadow.data.readers.column_types import COUNTERS
from meadow.data.readers.numbers import LARGEST
from meadow.data.readers.sheet import Row, Sheet, key_of, tidy
from meadow.data.readers.times import CLOCK_NAME

WINDOWS_IN_A_BLOCK, SHORTEST_BLOCK = 3, 20


class RowSides:
    """Serves one pass over the files."""

    def __init__(self, decoding: Decoding, record: PrivateRecord, columns: Sequence[str], has_test_part: bool) -> None:
        self._reading, self._record, self._columns = decoding.reading, record, columns
        self._has_test_part = has_test_part
        span = (self._reading.window or 0) + (self._reading.horizon or 0)
        self._block = max(WINDOWS_IN_A_BLOCK * span, SHORTEST_BLOCK)
        self._left: dict[tuple[Sheet, str], int] = {}  # by file and user, the rows that its block still takes

    @property
    def makes_blocks(self) -> bool:
        return bool(self._reading.window) and not self._has_test_part and 0 < self._reading.holdout < 1

    def of(self, part: str, sheet: Sheet, rows: list[Row]) -> tuple[Array, Array]:
        """Return each row's key, and whether it is held out."""
        if not (self._has_test_part or sheet.positions.keys() >= {*self._record.index.columns}):
            raise read_differently()
        keys = self._keys(sheet, rows)
        if self.makes_blocks:
            return keys, self._in_blocks(sheet, rows, keys)
        return keys, self._record.holds_out(keys, part == "_test" if self._has_test_part else self._reading.holdout)

    def _keys(self, sheet: Sheet, rows: list[Row]) -> Array:
        keys = np.zeros(len(rows), np.uint64)
        for name, place in sheet.positions.items():
            if name in COUNTERS or CLOCK_NAME.fullmatch(name):
                if not self._reading.window:  # a spreadsheet rewrites these, but a log's rows repeat without them
                    continue
                found = np.fromiter((_time_key(cells[place]) for _, cells in rows), np.uint64)
            elif name in self._columns:
                found = np.fromiter((_value_key(cells[place]) for _, cells in rows), np.uint64)
            else:
                continue
            keys += mix(found ^ np.uint64(digest(name.encode()))) * (found != NOTHING)
        return keys

    def _in_blocks(self, sheet: Sheet, rows: list[Row], keys: Array) -> Array:
        starts = self._record.holds_out(keys, 1 - (1 - self._reading.holdout) ** (1 / self._block)).tolist()
        trained, held = self._record.has_trained(keys).tolist(), []
        user = sheet.positions.get(key_of(self._reading.user_column or ""))
        for (_, cells), is_start, has_trained in zip(rows, starts, trained, strict=True):
            series = sheet, "" if user is None else tidy(cells[user])
            left = self._block if is_start else 0 if has_trained else self._left.get(series, 0)
            held.append(left > 0)
            self._left[series] = left - 1
        return np.array(held)


def _time_key(cell: str) -> int:
    return digest(cell.strip().encode(errors="replace")) if cell.strip() else NOTHING


@lru_cache(maxsize=1 << 14)
def _value_key(cell: str) -> int:
    with suppress(ValueError):  # quicker, for most cells
        if abs(value := float(cell)) <= LARGEST:
            return int(np.float32(value + 0.0).view(np.uint32))
    return cell_key(cell)
