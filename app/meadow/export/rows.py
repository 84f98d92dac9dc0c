"""A CSV file's rows as a model's raw features, read as in training but with no need of a label."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from meadow.data.arrays import Array
from meadow.data.columns import SchemaColumn
from meadow.data.decoding import Decoding
from meadow.data.readers.numbers import parse, plain_numbers
from meadow.data.readers.sheet import Sheet, key_of, tidy
from meadow.data.readers.survey import Survey
from meadow.data.readers.table import category
from meadow.data.schema import Schema


def read_rows(file: Path, schema: Schema, decoding: Decoding) -> Iterator[tuple[list[str], Array]]:
    """A window is named by its last line, and never spans two users or an unreadable row."""
    sheet = Sheet(file, decoding, [column.name for column in schema.columns])
    styles = _number_styles(sheet, schema, decoding)
    user_at = sheet.positions.get(key_of(decoding.reading.user_column or ""))
    length = schema.input_shape[0] if len(schema.input_shape) > 1 else 1
    window: deque[list[float]] = deque(maxlen=length)
    series, has_examples = None, False
    for rows, _ in sheet.batches(report=True):
        places, examples = [], []
        for line, cells in rows:
            try:
                features = [
                    value
                    for column in schema.columns
                    for value in _features(cells[sheet.positions[key_of(column.name)]], column, styles)
                ]
            except ValueError as error:
                sheet.leave_out(line, str(error))
                continue
            if series != (series := (user_at is not None and tidy(cells[user_at]), sheet.gaps_before(line))):
                window.clear()
            window.append(features)
            if len(window) == length:
                places.append(f"{decoding.shown(file)}:{line}")
                examples.append(list(window))
        if examples:
            has_examples = True
            yield places, np.array(examples, np.float32)
    if not has_examples:
        lacking = f"{length} readable rows in a row" if length > 1 else "readable row"
        decoding.note(f"{decoding.shown(file)} has no {lacking}")


def _number_styles(sheet: Sheet, schema: Schema, decoding: Decoding) -> dict[str, str]:
    """Every column is surveyed, since any may show what the file means by a comma."""
    survey = Survey(decoding)
    for rows, _ in sheet.batches():
        survey.count(sheet, rows, sheet.positions)
    return {each.name: survey.style(sheet, key_of(each.name)) for each in schema.columns if each.categories is None}


def _features(cell: str, column: SchemaColumn, styles: dict[str, str]) -> list[float]:
    if column.categories is not None:
        if (found := category(cell)) not in column.categories:
            raise ValueError(f"{column.name} is {found[:40]!r}, which the model was not trained on")
        return [float(found == each) for each in column.categories]
    if styles[column.name] == "point" and (plain := plain_numbers([cell])):
        return plain
    if (value := parse(cell, styles[column.name])) is None:
        text = cell.strip()[:40]
        raise ValueError(f"{column.name} is {text!r}, not a number" if text else f"{column.name} is empty")
    return [value]
