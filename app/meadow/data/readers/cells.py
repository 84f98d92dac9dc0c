"""Turns a batch of a table's cells into numbers."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from meadow.data import limits
from meadow.data.arrays import Array
from meadow.data.decoding import Decoding
from meadow.data.example_keys import digest, mix
from meadow.data.readers.column_types import COUNTERS, ColumnTypes
from meadow.data.readers.damaged_values import TOTAL
from meadow.data.readers.numbers import FAULTS, MARKS, MISSING, parse, plain_numbers
from meadow.data.readers.sheet import Row, Sheet, tidy
from meadow.data.readers.times import CLOCK_NAME, Clock, is_time

GAP_WORDS = MISSING | FAULTS | {"none"}
NOTHING = 1 << 63  # the key of a cell that adds nothing to its row's key


def category(cell: str) -> str:
    text = re.sub(r"^(-?[0-9]+)\.0$", r"\1", tidy(cell))  # pandas writes 1.0 once a column has held a NaN
    return text.lower() if text.lower() in ("true", "false") else text  # spreadsheets write TRUE


class Cells:
    """A batch of rows, by column. A fault's reason is sent to the server, so it names the column, never the content."""

    def __init__(self, sheet: Sheet, rows: Sequence[Row], types: ColumnTypes) -> None:
        self._sheet, self._types = sheet, types
        self._columns = list(zip(*(cells for _, cells in rows), strict=True))
        self._numbers: dict[str, Array] = {}
        self.lines = [line for line, _ in rows]
        self.unusable: dict[int, str] = {}  # by the row's index, why it is left out
        self.garbled: dict[int, str] = {}  # the same for rows that are kept, with unknown text in place of a number

    def text(self, key: str) -> Sequence[str]:
        """Return a column's cells, which are all empty if the file lacks the column."""
        place = self._sheet.positions.get(key)
        return [""] * len(self.lines) if place is None else self._columns[place]

    def name(self, key: str) -> str:
        return self._sheet.names[self._sheet.positions[key]] if key in self._sheet.positions else key

    def numbers(self, key: str, may_be_missing: bool) -> Array:
        values, cells = self._parsed(key), self.text(key)
        for index in np.flatnonzero(np.isnan(values)).tolist():
            cell = cells[index].strip()
            if not may_be_missing:
                self.unusable.setdefault(index, f"{self.name(key)} is {'not a number' if cell else 'empty'}")
            elif TOTAL.fullmatch(cell):
                self.unusable.setdefault(index, "it is a footer")
            elif cell.casefold() not in GAP_WORDS:
                self.garbled.setdefault(index, f"{self.name(key)} is not a number")
        return values

    def codes(self, key: str, texts: Sequence[str], known: dict[str, int], most: int, decoding: Decoding) -> Array:
        """Return each text's code, and add new texts to those `known`, of which there may be `most`."""
        for index, text in enumerate(texts):
            if len(text) > limits.NAME and not decoding.reading.is_0_2:
                self.unusable.setdefault(index, f"{self.name(key)} is longer than {limits.NAME} characters")
        codes = [np.nan if at in self.unusable else known.setdefault(text, len(known)) for at, text in enumerate(texts)]
        if not decoding.reading.private:  # else one training row could cause the error
            limits.require_at_most(len(known), most, "different values", f"{decoding.path}: the column {key!r}")
        return np.array(codes, float)

    def row_keys(self, columns: Iterable[str]) -> Array:
        """Return a key for each row. It depends neither on the columns' order nor on any guess about their types."""
        keys = np.zeros(len(self.lines), np.uint64)
        for key in columns:
            if key in COUNTERS or CLOCK_NAME.fullmatch(key):  # a spreadsheet renumbers or rewrites these
                continue
            if self._types.is_numeric(key):
                values, cells = self._parsed(key), self.text(key)
                cell_keys = _bits(values)
                for index in np.flatnonzero(np.isnan(values)).tolist():
                    cell_keys[index] = cell_key(cells[index])
            else:
                cell_keys = np.fromiter(map(cell_key, self.text(key)), np.uint64)
            keys += mix(cell_keys ^ np.uint64(digest(key.encode()))) * (cell_keys != NOTHING)
        return keys

    def times(self, clock: Clock) -> Array:
        if not clock.keys:
            return np.full(len(self.lines), np.nan)
        if clock.digits:
            return clock.seconds([f"{value:.0f}" for value in self._parsed(clock.keys[0])])
        if clock.unit:
            return self._parsed(clock.keys[0]) / clock.unit
        seconds: Array = np.sum([clock.seconds(self.text(key)) for key in clock.keys], axis=0)
        return seconds

    def settle(self, x: Array, decoding: Decoding) -> None:
        """Report the rows that are left out, and the cells that are treated as missing. `x` holds the rows' inputs."""
        for index in np.flatnonzero(np.isnan(x).all(axis=1)).tolist() if not decoding.reading.window else ():
            self.unusable.setdefault(index, self.garbled.get(index, "it has no value for any input"))
        for index, reason in sorted(self.unusable.items()):
            self._sheet.leave_out(self.lines[index], reason)
        for index in sorted(self.garbled.keys() - self.unusable.keys()):
            decoding.name_cell(self._sheet.place(self.lines[index]), self.garbled[index])

    def _parsed(self, key: str) -> Array:
        if key not in self._numbers:
            cells, style = self.text(key), self._types.style(self._sheet, key)
            plain = plain_numbers(cells) if style == "point" else None
            self._numbers[key] = np.array(plain) if plain else np.array([parse(cell, style) for cell in cells], float)
        return self._numbers[key]


def _bits(values: Array) -> Array:
    return (values.astype(np.float32) + np.float32(0)).view(np.uint32).astype(np.uint64)  # adding 0 turns -0 into 0


@lru_cache(maxsize=1 << 14)
def cell_key(cell: str) -> int:
    if (text := category(cell)).casefold() in GAP_WORDS or is_time(text):
        return NOTHING
    number = next((found for style in MARKS if (found := parse(text, style)) is not None), None)
    return digest(text.encode()) if number is None else int(_bits(np.array([number]))[0])
