"""Stores a table's rows under privacy. Each training row is read on its own, so that it changes no other row."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from meadow.data.arrays import Array
from meadow.data.decoding import Decoding
from meadow.data.private.errors import PublicError
from meadow.data.private.row_sides import RowSides
from meadow.data.readers.cells import Cells
from meadow.data.readers.column_repair import PlaceOf
from meadow.data.readers.column_types import ColumnTypes
from meadow.data.readers.outliers import error_codes
from meadow.data.readers.series import GAP, IN_ORDER
from meadow.data.readers.sheet import Row, Sheet
from meadow.data.readers.table_rows import Table, sources_of
from meadow.data.readers.times import Clock


class PrivateTable(Table):
    def __init__(
        self,
        names: dict[str, str],
        survey: ColumnTypes,
        decoding: Decoding,
        clock: Clock,
        identifying: Sequence[str],
        users: Mapping[Path, str] | None,
        sides: RowSides,
    ) -> None:
        super().__init__(names, survey, decoding, clock, identifying, users)
        self._facts, self._sides = np.dtype([*self._facts.descr, ("held", "?")]), sides
        self._longest_step: float | None = None  # within a series. None if the rows have no times

    def add(self, part: str, sheet: Sheet, rows: list[Row]) -> None:
        self._keys, self._held = self._sides.of(part, sheet, rows)
        if self._finds_anomalies and sheet.label and sheet.label not in self._names:
            for at in np.flatnonzero(~self._held).tolist():  # labels only judge, and a wrong one would be an error
                rows[at][1][sheet.positions[sheet.label]] = ""
        super().add(part, sheet, rows)

    def _identify(self, cells: Cells, facts: Array) -> None:
        facts["key"], facts["held"] = self._keys, self._held

    def _clean(self, facts: dict[str, Array]) -> None:
        """Learn from the held-out rows which labels are error codes, and how far apart rows usually are."""
        held = np.concatenate([each[each["held"] & each["kept"]] for each in facts.values()])
        for place, classes in enumerate(() if self._finds_anomalies else self._labels.classes):
            codes = held["y"][:0, place] if classes else held["y"][error_codes(held["y"][:, place]), place]
            for known in facts.values():
                is_code = np.isin(known["y"][:, place], codes)
                if self._decoding.reading.horizon:
                    known["y"][is_code, place] = np.nan
                else:
                    self._leave_out(known, is_code, "its label is a wild value")
        if self._decoding.reading.window and not np.isnan(held["time"]).all():
            self._longest_step = self._usual_step(held[~np.isnan(held["time"])])
            for known in facts.values():
                self._leave_out(known, np.isnan(known["time"]), "its time cannot be read")

    def _usual_step(self, held: Array) -> float:
        held = held[np.argsort(sources_of(held), kind="stable")]
        steps = np.diff(held["time"])[np.diff(sources_of(held)) == 0]
        if max(np.count_nonzero(steps >= 0), np.count_nonzero(steps <= 0)) < IN_ORDER * len(steps):
            raise PublicError("under privacy, a log's rows must be in the order of their times", "Sort each file.")
        usual = GAP * float(np.median(np.abs(steps[steps != 0]))) if steps.any() else np.inf
        return self._decoding.reading.max_gap or usual

    def _arranged(self, facts: Array) -> tuple[Array, Array]:
        """A series ends with its file, its user or its side, and at a gap in time or else at an unreadable row."""
        kept = np.flatnonzero(facts["kept"])
        if not self._decoding.reading.window:
            return kept, np.zeros(len(kept), int)
        order = np.argsort(sources_of(facts), kind="stable")
        ends = (np.diff(sources_of(facts[order])) != 0) | np.diff(facts["held"][order])
        stretches, order = np.concatenate([[0], np.cumsum(ends)])[facts["kept"][order]], order[facts["kept"][order]]
        if self._longest_step is None:
            is_cut = np.diff(self._breaks(facts[order])) != 0
        else:
            order = order[np.lexsort((facts["time"][order], stretches))]
            is_cut = np.diff(facts["time"][order]) > self._longest_step
        return order, np.concatenate([[0], np.cumsum(is_cut | (np.diff(stretches) != 0))])

    def _repair(self, part: str, facts: Array, series: Array, place_of: PlaceOf) -> tuple[Array, Array]:
        """Carry no reading forward, since it would then be in other examples. A gap gets the fleet's mean."""
        self._decoding.held_out[part] = facts["held"].copy()
        self._decoding.timed_keys.pop(part, None)
        return np.zeros(len(facts), bool), np.zeros(len(facts), bool)
