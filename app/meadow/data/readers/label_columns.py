"""A table's label columns, as targets: classes, quantities, a forecast's readings, or the labels of anomalies."""

import numpy as np

from meadow.data import limits
from meadow.data.arrays import Array, as_one_array
from meadow.data.decoding import Decoding
from meadow.data.readers.anomaly_labels import UNLABELLED, anomaly_label, answer
from meadow.data.readers.cells import Cells, category
from meadow.data.readers.column_types import ColumnTypes
from meadow.data.readers.sheet import Sheet
from meadow.errors import InputError

NO_LABEL = ("", "na", "n/a", "#n/a", "nan", "null")


class LabelColumns:
    """Reads targets as numbers, with a column for each label. A class is a code, and a missing target is NaN."""

    def __init__(self, types: ColumnTypes, decoding: Decoding) -> None:
        self._types, self._decoding, self._reading = types, decoding, decoding.reading
        self.count = len(self._reading.labels) or 1
        self.classes: list[dict[str, int]] = [{} for _ in range(self.count)]  # by label; empty for numbers

    def read(self, cells: Cells, sheet: Sheet) -> Array:
        if self._reading.target == "anomalies":
            return self._anomalies(cells, sheet)[:, None]
        return np.stack([self._column(cells, *each) for each in zip(sheet.labels, self.classes, strict=True)], axis=1)

    def stored(self, targets: Array) -> Array:
        """Return the targets as y, which has a field for each label if there are several.

        A forecast's row that lacks a reading is no example, and holds 0.
        """
        columns = [
            np.array(list(classes))[values.astype(int)] if classes else np.nan_to_num(values)
            for values, classes in zip(targets.T, self.classes, strict=True)
        ]
        return as_one_array(dict(zip(self._reading.labels or ("y",), columns, strict=True)))

    def _column(self, cells: Cells, key: str, classes: dict[str, int]) -> Array:
        if self._reading.target == "labels" and self._types.is_yes_or_no(key):
            answers = np.array([answer(cell) for cell in cells.text(key)], float)
            for index in np.flatnonzero(np.isnan(answers)).tolist():
                cells.unusable.setdefault(index, f"{cells.name(key)} says neither yes nor no")
            return answers
        if self._types.is_numeric(key):
            return cells.numbers(key, may_be_missing=bool(self._reading.horizon))
        for index, text in enumerate(texts := [category(cell) for cell in cells.text(key)]):
            if text.casefold() in NO_LABEL:
                cells.unusable[index] = f"{cells.name(key)} is {'missing' if text else 'empty'}"
        return cells.codes(key, texts, classes, limits.CLASSES, self._decoding)

    def _anomalies(self, cells: Cells, sheet: Sheet) -> Array:
        """Return each row's label. A damaged line may hold anything there, and has no label."""
        labels = np.array([anomaly_label(cell, sheet.label) for cell in cells.text(sheet.label)], float)
        for index in np.flatnonzero(np.isnan(labels)).tolist():
            if index not in cells.unusable and index not in cells.garbled:
                hint = "Write 0 and 1, false and true, no and yes, or normal and anomaly. Leave it empty if unknown."
                if not self._reading.label:
                    hint += " If the column is no label, list it in training.ignore or training.inputs."
                problem = f"the label {cells.name(sheet.label)!r} says neither normal nor anomaly"
                raise InputError(f"{sheet.file}:{cells.lines[index]}: {problem}", hint)
        return np.where(np.isnan(labels), UNLABELLED, labels)
