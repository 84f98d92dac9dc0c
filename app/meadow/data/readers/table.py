"""CSV files, as an array with a column for each input. Numbers stay raw, and a category is an index."""

import difflib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from meadow.data import limits
from meadow.data.arrays import Array
from meadow.data.dataset import Column, Layout
from meadow.data.decoding import Decoding, Files
from meadow.data.readers.numbers import parse, plain_numbers
from meadow.data.readers.sheet import Row, Sheet, key_of, tidy
from meadow.data.readers.survey import Survey
from meadow.errors import InputError

NO_LABEL = ("", "na", "n/a", "#n/a", "nan", "null")


def read(files: Files, decoding: Decoding) -> None:
    sheets = {part: _open_sheets(found, decoding) for part, found in files.items()}
    everything = [sheet for part in sheets.values() for sheet in part]
    if not everything:
        raise InputError(f"{decoding.path} is empty", "Give it a header line and rows.")
    names, label = _input_names(everything, decoding), everything[0].label
    survey = Survey(decoding)
    for sheet, rows in _pass(everything, decoding, first=True):
        survey.count(sheet, rows, [*names, label])
    survey.check_label(label)
    names = {key: name for key, name in names.items() if not survey.rows or survey.is_usable(key, name)}
    if not names:
        raise InputError(f"{decoding.path} has no column to learn from", "Check training.inputs and training.ignore.")
    decoding.require_room(survey.rows * (4 * len(names) + 32))

    table = Table(names, survey, decoding)
    part_of = {sheet: part for part, found in sheets.items() for sheet in found}
    for sheet, rows in _pass(everything, decoding, first=False):
        table.add(part_of[sheet], sheet, rows)
    decoding.require_mostly_readable(sum(map(decoding.count, files)), "rows")
    table.finish()


class Table:
    def __init__(self, names: dict[str, str], survey: Survey, decoding: Decoding) -> None:
        self._names, self._survey, self._decoding = names, survey, decoding
        self._categories: dict[str, dict[str, int]] = {key: {} for key in names if not survey.is_numeric(key)}
        self._series: dict[str, list[int]] = {}  # by part, the rows at which an unbroken series starts
        self._last: object = None  # what the next row must share with the last one to carry its series on

    def add(self, part: str, sheet: Sheet, rows: list[Row]) -> None:
        columns = list(zip(*(cells for _, cells in rows), strict=True))
        reasons: dict[int, str] = {}
        y = self._values(sheet, sheet.label, columns, reasons)
        values = {key: self._values(sheet, key, columns, reasons) for key in self._names}
        kept = np.array([index not in reasons for index in range(len(rows))])
        for index, reason in sorted(reasons.items()):
            sheet.leave_out(rows[index][0], reason)
        users = None
        if (at := sheet.positions.get(key_of(self._decoding.reading.user_column or ""))) is not None:
            users = np.array([tidy(cell) for cell in columns[at]])[kept].tolist()
        if self._decoding.reading.window:
            self._mark_series(part, sheet, np.array([line for line, _ in rows])[kept].tolist(), users)
        if kept.any():
            x = np.stack([self._encode(key, column[kept]) for key, column in values.items()], axis=1, dtype=np.float32)
            self._decoding.add(part, x, y[kept], sheet.file, users)

    def finish(self) -> None:
        decoding, window = self._decoding, self._decoding.reading.window
        columns = [
            Column(name=name, categories=list(self._categories[key]) if key in self._categories else None)
            for key, name in self._names.items()
        ]
        decoding.layout = Layout(columns=columns, window=window)
        for part, starts in self._series.items() if window else ():
            spans = zip(starts, [*starts[1:], decoding.count(part)], strict=True)
            decoding.series[part] = [
                np.arange(start + (window or 1) - 1, stop, decoding.reading.stride) for start, stop in spans
            ]
            if not any(map(len, decoding.series[part])):
                hint = "Lower training.window. A window never spans two files, two users or an unreadable row."
                raise InputError(f"{decoding.path} has no {window} readable rows in a row", hint)

    def _values(self, sheet: Sheet, key: str, columns: list[tuple[str, ...]], reasons: dict[int, str]) -> Array:
        cells, name = columns[sheet.positions[key]], sheet.names[sheet.positions[key]]
        if not self._survey.is_numeric(key):
            texts = [category(cell) for cell in cells]
            if key == sheet.label:
                lacking = {index: text for index, text in enumerate(texts) if text.casefold() in NO_LABEL}
                reasons |= {index: f"{name} is {repr(text) if text else 'empty'}" for index, text in lacking.items()}
            return np.array(texts)
        style = self._survey.style(sheet, key)
        plain = plain_numbers(cells) if style == "point" else None
        values = np.array(plain, float) if plain else np.array([parse(cell, style) for cell in cells], float)
        for index in np.flatnonzero(np.isnan(values)).tolist():
            cell = cells[index].strip()
            reasons.setdefault(index, f"{name} is {cell[:40]!r}, not a number" if cell else f"{name} is empty")
        return values

    def _encode(self, key: str, column: Array) -> Array:
        if (known := self._categories.get(key)) is None:
            return column
        codes = np.array([known.setdefault(text, len(known)) for text in column.tolist()], float)
        where = f"{self._decoding.path}: the column {self._names[key]!r}"
        limits.require_at_most(len(known), limits.CATEGORIES, "different values", where)
        return codes

    def _mark_series(self, part: str, sheet: Sheet, lines: list[int], users: list[str] | None) -> None:
        for index, line in enumerate(lines):
            position = (sheet, users and users[index], sheet.gaps_before(line))
            if position != self._last:
                self._series.setdefault(part, []).append(self._decoding.count(part) + index)
            self._last = position


def category(cell: str) -> str:
    text = re.sub(r"^(-?[0-9]+)\.0$", r"\1", tidy(cell))  # pandas writes 1.0 once a column has held a NaN
    return text.lower() if text.lower() in ("true", "false") else text  # spreadsheets write TRUE


def _open_sheets(files: list[Path], decoding: Decoding) -> list[Sheet]:
    sheets = []
    for file in files:
        if file.stat().st_size:
            sheets.append(Sheet(file, decoding))
        else:
            decoding.note(f"{decoding.shown(file)} is empty")
    return sheets


def _input_names(sheets: Sequence[Sheet], decoding: Decoding) -> dict[str, str]:
    """By key, in the order of training.inputs or else of the first file."""
    reading, first = decoding.reading, sheets[0]
    needed = {"inputs": reading.inputs, "categorical": reading.categorical}
    # A device's own files need not say whose they are.
    has_users = any(key_of(reading.user_column or "") in sheet.positions for sheet in sheets)
    needed["partition.column"] = (reading.user_column or "",) if has_users else ()
    for setting, names in needed.items():
        for sheet in sheets:
            for name in names:
                if key_of(name) not in sheet.positions:
                    nearest = difflib.get_close_matches(name, sheet.names, 1)
                    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"It has {', '.join(sheet.names[:30])}."
                    raise InputError(f"{sheet.file} has no column {name!r}, which training.{setting} names", hint)
    if first.label in map(key_of, reading.inputs):
        raise InputError(f"training.inputs names the label, {first.label!r}", "Take it out of training.inputs.")
    unwanted = {first.label, *map(key_of, (*reading.ignore, *needed["partition.column"]))}
    keys = list(dict.fromkeys(map(key_of, reading.inputs))) or [key for key in first.positions if key not in unwanted]
    for sheet in sheets:
        differing = set() if reading.inputs else (sheet.positions.keys() - unwanted) ^ set(keys)
        if differing := differing | ({first.label} ^ {sheet.label}):
            hint = "Name the columns to use in training.inputs, or those to leave out in training.ignore."
            raise InputError(f"only one of {first.file} and {sheet.file} has the column {min(differing)!r}", hint)
    for name in reading.ignore:
        if not any(key_of(name) in sheet.positions for sheet in sheets):
            decoding.note(f"there is no column {name!r}, which training.ignore names")
    return {key: first.names[first.positions[key]] for key in keys}


def _pass(sheets: Sequence[Sheet], decoding: Decoding, first: bool) -> Iterator[tuple[Sheet, list[Row]]]:
    total, before = sum(sheet.file.stat().st_size for sheet in sheets), 0
    for sheet in sheets:
        for rows, position in sheet.batches(report=not first):
            decoding.on_progress((0 if first else 0.5) + min((before + position) / total, 1) / 2)
            yield sheet, rows
        before += sheet.file.stat().st_size
