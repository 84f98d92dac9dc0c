"""Reads a table's rows as a model's raw features, as training does, but needs no label."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from meadow.data.arrays import Array, rows_in_a_chunk
from meadow.data.columns import SchemaColumn
from meadow.data.dataset import Column
from meadow.data.decoding import Decoding
from meadow.data.readers.cells import Cells, category
from meadow.data.readers.column_types import ColumnTypes
from meadow.data.readers.json_lines import open_sheet
from meadow.data.readers.series import arrange, carried_forward, spans_of
from meadow.data.readers.sheet import Sheet, key_of, tidy
from meadow.data.readers.times import Clock
from meadow.data.schema import Schema
from meadow.trainer.inputs import Table

FAR_OFF = 1000  # standard deviations


def read_rows(
    file: Path, schema: Schema, decoding: Decoding, missing: dict[str, list[str]] | None = None
) -> Iterator[tuple[list[str], Array]]:
    """Yield batches of examples with their places in the file.

    A window's place is its last line. A window never spans two users, an unreadable row or a gap in time.
    For anomalies, `missing` receives by place the columns in which an example lacks a value.
    """
    (sheet := open_sheet(file, decoding, [column.name for column in schema.columns])).require_text()
    length = schema.input_shape[0] if len(schema.input_shape) > 1 else 1
    x, lines, series = _series(sheet, schema, decoding)
    gaps = np.isnan(x)
    is_whole = np.ones(len(x), bool)
    for place, column in enumerate(schema.columns):
        x[:, place] = carried_forward(x[:, place], series, column.carry)
        if len(schema.input_shape) > 1 and not np.isnan(x[:, place]).all():  # an empty column gets the mean
            is_whole &= ~np.isnan(x[:, place])
        if not schema.anomalies:  # there, such a value is what the user looks for
            _note_far_off(x[:, place], column, lines, sheet, decoding)
    for line in lines[~is_whole].tolist():
        sheet.leave_out(line, "a value is missing, and no reading is near enough to carry forward")
    if filled := int((gaps.any(axis=1) & is_whole).sum()):
        decoding.note(f"{decoding.shown(file)}: {filled:,} row(s) have a missing value, which is filled as in training")
    spans = spans_of(series, is_whole) if len(x) else []
    ends = np.concatenate([lines[:0], *(np.arange(start + length - 1, stop) for start, stop in spans)])
    ends = ends[np.argsort(lines[ends], kind="stable")]
    for start, stop in spans if schema.anomalies else ():  # a fault in these rows would go unseen
        for line in lines[start:stop].tolist() if stop - start < length else ():
            sheet.leave_out(line, f"it is in no window of {length} readable rows")
    features, step = raw_features(schema, schema.columns), rows_in_a_chunk(8 * length * len(schema.features))
    for some in (ends[start : start + step] for start in range(0, len(ends), step)):
        rows, places = some[:, None] + np.arange(1 - length, 1), list(map(sheet.place, lines[some].tolist()))
        if schema.anomalies and missing is not None:
            for example, column_at in np.argwhere(gaps[rows].any(axis=1)).tolist():
                missing.setdefault(places[example], []).append(schema.columns[column_at].name)
        yield places, features(x[rows])
    if not len(ends):
        lacking = f"{length} readable rows in a row" if length > 1 else "readable row"
        decoding.note(f"{decoding.shown(file)} has no {lacking}")


def raw_features(schema: Schema, stored_columns: Sequence[Column]) -> Callable[[Array], Array]:
    """Return a function from stored rows to unscaled features. For anomalies it clips nothing, which could hide one."""
    raw = schema.leaving_raw([0])
    for column in raw.columns if schema.anomalies else ():
        column.clip = None
    table = Table(raw.model_dump(), [column.model_dump() for column in stored_columns])
    return lambda stored: table.features(stored).astype(np.float32)


def _series(sheet: Sheet, schema: Schema, decoding: Decoding) -> tuple[Array, Array, Array]:
    """Return the readable rows in time order: their values, their lines and their series."""
    column_types, reading = ColumnTypes(decoding), decoding.reading
    for rows, _ in sheet.batches():  # read every column, since any may show whether a comma is the decimal mark
        column_types.count(sheet, rows, sheet.positions)
    needs_order = len(schema.input_shape) > 1 or any(column.carry for column in schema.columns)
    clock, users = column_types.clock(sheet.positions) if needs_order else Clock(), dict[str, int]()
    batches = []
    for rows, _ in sheet.batches(report=True):
        cells = Cells(sheet, rows, column_types)
        x = np.stack([_values(cells, column) for column in schema.columns], axis=1, dtype=np.float32)
        cells.settle(x, decoding)
        owners = [users.setdefault(tidy(cell), len(users)) for cell in cells.text(key_of(reading.user_column or ""))]
        kept = [index not in cells.unusable for index in range(len(rows))]
        batches.append([np.asarray(each)[kept] for each in (x, cells.lines, owners, cells.times(clock))])
    if not sum(len(batch[0]) for batch in batches):
        return np.zeros((0, len(schema.columns)), np.float32), np.zeros(0, int), np.zeros(0, int)
    x, lines, sources, times = map(np.concatenate, zip(*batches, strict=True))
    arranged = arrange(sources, np.searchsorted(sheet.left_out, lines), times, reading)
    return x[arranged.order], lines[arranged.order], arranged.series


def _values(cells: Cells, column: SchemaColumn) -> Array:
    key = key_of(column.name)
    if column.categories is None:
        return cells.numbers(key, may_be_missing=column.fill is not None)
    known = {each: code for code, each in enumerate(column.categories)}
    codes = np.array([known.get(category(cell), np.nan) for cell in cells.text(key)])
    for index in np.flatnonzero(np.isnan(codes)).tolist():
        found = category(cells.text(key)[index])[:40]  # safe to quote: this runs where the data is
        cells.unusable.setdefault(index, f"{column.name} is {found!r}, which the model was not trained on")
    return codes


def _note_far_off(values: Array, column: SchemaColumn, lines: Array, sheet: Sheet, decoding: Decoding) -> None:
    is_scaled = column.categories is None and (column.mean, column.deviation) != (0, 1) and column.clip is None
    if is_scaled and len(far := lines[np.abs(values - column.mean) > FAR_OFF * column.deviation]):
        found = f"{len(far):,} value(s) far outside the training data's, first at {sheet.place(int(far.min()))}"
        decoding.note(f"Warning: {column.name} has {found}. Do not trust those predictions")
