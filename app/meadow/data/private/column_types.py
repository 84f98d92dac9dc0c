"""A table's first pass under privacy. A column's type is declared, or else guessed from held-out rows alone."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from meadow.data.arrays import Array
from meadow.data.decoding import Decoding
from meadow.data.private.errors import PublicError
from meadow.data.private.record import OWN_TEST_PART
from meadow.data.private.row_sides import RowSides
from meadow.data.readers.column_types import ColumnTypes
from meadow.data.readers.json_lines import JsonSheet
from meadow.data.readers.sheet import Row, Sheet, key_of
from meadow.text import list_names, printable

DISTINCT = 0.9  # of a log's held-out rows


class HeldOutTypes(ColumnTypes):
    def __init__(self, decoding: Decoding, part_of: Mapping[Sheet, str], sides: RowSides) -> None:
        super().__init__(decoding)
        reading, self._part_of, self._sides = decoding.reading, part_of, sides
        assert reading.private
        self._labels.update(key for sheet in part_of for key in sheet.labels)
        self._keys: list[Array] = [np.zeros(0, np.uint64)]
        self._declared = {key_of(name): not each.categories for name, each in (reading.private.columns or {}).items()}
        for key in self._labels:
            if classes := reading.private.classes_of(key):
                self._declared[key] = isinstance(classes[0], int)  # whether it holds numbers
        is_labelled = reading.label or reading.target == "anomalies"
        if any(isinstance(sheet, JsonSheet) for sheet in part_of) and not (reading.inputs and is_labelled):
            problem = "in JSON Lines, one training example can add a column, which privacy does not allow"
            raise PublicError(problem, "Name the columns in training.inputs and training.label.")

    def count(self, sheet: Sheet, rows: list[Row], keys: Iterable[str]) -> None:
        row_keys, held = self._sides.of(self._part_of[sheet], sheet, rows)
        if held.any():
            self._keys.append(row_keys[held])
            super().count(sheet, [row for row, is_held in zip(rows, held, strict=True) if is_held], keys)

    def require_known(self, names: Sequence[str]) -> None:
        """Raise PublicError if neither the declarations nor the held-out rows show how to read these columns."""
        reading, keys = self._decoding.reading, np.concatenate(self._keys)
        if self._sides.makes_blocks and len(np.unique(keys)) < DISTINCT * len(keys):
            problem = "its log repeats rows, so that privacy cannot tell held-out rows from training rows"
            raise PublicError(problem, f"Add a column named time or index. Or {OWN_TEST_PART}.")
        if not self.rows and (unknown := [repr(name) for name in names if name not in self._declared]):
            raise PublicError(
                printable(f"it has no held-out row to show what the columns {list_names(unknown)} hold"),
                "Declare them in privacy.columns and privacy.classes, or leave them out with training.ignore. "
                "Or raise training.holdout, or give the data a test part of its own.",
            )
        if not (self.rows or reading.decimal) and any(sheet.separator == ";" for sheet in self._part_of):
            raise PublicError("it has no held-out row to show its decimal mark", "Set training.decimal.")

    def kind(self, key: str) -> str:
        return super().kind(key) if key not in self._declared else "number" if self._declared[key] else "text"

    def is_clock(self, key: str) -> bool:
        return (key not in self._declared or key == key_of(self._decoding.reading.time)) and super().is_clock(key)

    def is_yes_or_no(self, key: str) -> bool:
        return self._declared.get(key, True) and super().is_yes_or_no(key)

    def is_usable(self, key: str, name: str) -> bool:
        return key in self._declared or super().is_usable(key, name)

    def check_label(self, key: str) -> None:
        if key not in self._declared:
            super().check_label(key)

    def style(self, sheet: Sheet, key: str) -> str:
        """A file whose held-out rows do not show the decimal mark takes that of the files like it."""
        if self._decoding.reading.decimal or self._marks[sheet][key].votes.total():
            return super().style(sheet, key)
        alike = (marks[key].votes for other, marks in self._marks.items() if other.separator == sheet.separator)
        votes = sum(alike, Counter[str]())
        return votes.most_common(1)[0][0] if votes else super().style(sheet, key)
