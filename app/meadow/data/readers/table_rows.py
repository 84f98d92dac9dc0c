"""Collects a table's rows, and stores those that are examples: in time order, and with short gaps filled."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from meadow.data import limits
from meadow.data.arrays import Array, ArrayWriter, chunks, mapped
from meadow.data.dataset import Column, Layout
from meadow.data.decoding import Decoding
from meadow.data.example_keys import digest, mix
from meadow.data.readers.cells import Cells, category
from meadow.data.readers.column_repair import PlaceOf, repair_columns, warn_of_label_outliers
from meadow.data.readers.column_types import ColumnTypes
from meadow.data.readers.damaged_values import COMMON, damaged_codes
from meadow.data.readers.forecast_rows import example_rows, warn_of_uneven_horizon
from meadow.data.readers.gap_counts import GapCounts
from meadow.data.readers.label_columns import LabelColumns
from meadow.data.readers.outliers import error_codes
from meadow.data.readers.series import arrange, spans_of
from meadow.data.readers.sheet import Row, Sheet, key_of, tidy
from meadow.data.readers.times import Clock
from meadow.errors import InputError

# What is known of each row besides its inputs and its targets.
FACTS = [
    *[("sheet", "i4"), ("line", "i4"), ("user", "i4"), ("time", "f8"), ("key", "u8")],
    *[("kept", "?"), ("garbled", "?"), ("open", "?")],  # `open`: no line break ends the row
]


class Table:
    def __init__(
        self,
        names: dict[str, str],
        survey: ColumnTypes,
        decoding: Decoding,
        clock: Clock | None = None,
        identifying: Sequence[str] = (),
        users: Mapping[Path, str] | None = None,
    ) -> None:
        """`identifying` are the columns that a row's key is made from. `users` has each file's, if files have one."""
        self._identifying = list(identifying or names)
        self._names, self._types, self._decoding, self._clock = names, survey, decoding, clock or Clock()
        self._codes: dict[str, dict[str, int]] = {key: {} for key in names if not survey.is_numeric(key)}
        self._labels, self._user_of = LabelColumns(survey, decoding), users or {}
        self._facts = np.dtype([*FACTS, ("y", "f8", (self._labels.count,))])
        self._finds_anomalies = decoding.reading.target == "anomalies"
        self._users: dict[str, int] = {}
        self._sheets: list[Sheet] = []
        self._has_gaps = False
        self._staged: dict[str, tuple[ArrayWriter, ArrayWriter]] = {}  # by part, the inputs and the facts

    def add(self, part: str, sheet: Sheet, rows: list[Row]) -> None:
        reading, cells = self._decoding.reading, Cells(sheet, rows, self._types)
        facts = np.zeros(len(rows), self._facts)
        if is_first := sheet not in self._sheets[-1:]:
            self._sheets.append(sheet)
        if not self._finds_anomalies:
            facts["y"] = self._labels.read(cells, sheet)
        x = np.stack([self._inputs(cells, key) for key in self._names], axis=1, dtype=np.float32)
        if self._finds_anomalies:  # after the inputs, which show whether a line is damaged
            facts["y"] = self._labels.read(cells, sheet)
        # In other jobs, such a row lacks its label. Under privacy, it must not matter which row comes first.
        if is_first and (self._finds_anomalies or reading.horizon) and not reading.private:
            numbers = x[0, [key not in self._codes for key in self._names]]
            if len(numbers) and np.isnan(numbers).all():
                cells.unusable.setdefault(0, "it holds no number, like a row of units")
        cells.settle(x, self._decoding)
        self._has_gaps |= bool(np.isnan(x).any()) and reading.missing == "fill"
        facts["sheet"], facts["line"], facts["time"] = len(self._sheets) - 1, cells.lines, cells.times(self._clock)
        facts["kept"] = ~np.isin(np.arange(len(rows)), list(cells.unusable))
        facts["open"] = facts["line"] == sheet.open_line
        self._identify(cells, facts)
        facts["garbled"][list(cells.garbled)] = True
        if (user := key_of(reading.user_column or "")) in sheet.positions:
            facts["user"] = [self._users.setdefault(tidy(cell), len(self._users)) for cell in cells.text(user)]
        elif self._user_of:
            facts["user"] = self._users.setdefault(self._user_of[sheet.file], len(self._users))
        if part not in self._staged:
            inputs, known = (ArrayWriter(self._decoding.out / f"staged_{name}{part}.npy") for name in ("x", "facts"))
            self._staged[part] = inputs, known
        for writer, values in zip(self._staged[part], (x, facts), strict=True):
            writer.append(values)

    def finish(self) -> None:
        decoding = self._decoding
        facts = {part: np.load(known.path) for part, (_, known) in self._staged.items()}
        if facts and not decoding.reading.is_0_2:
            self._clean(facts)
        decoding.require_mostly_readable(sum(int(each["kept"].sum()) for each in facts.values()), "rows")
        recode = {key: self._used_codes(place, facts) for place, key in enumerate(self._names) if key in self._codes}
        columns = [Column(name=name, categories=self._categories(key, recode)) for key, name in self._names.items()]
        decoding.layout = Layout(columns=columns, window=decoding.reading.window, identifying=self._identifying)
        decoding.layout.horizon = decoding.reading.horizon
        may_be_classes = self._labels.count == 1 and not (self._finds_anomalies or decoding.reading.horizon)
        gap_counts = GapCounts(decoding, list(self._labels.classes[0]) if may_be_classes else None)
        for part, known in facts.items():
            if known["kept"].any():
                self._store(part, known, recode, gap_counts)
            for writer in self._staged[part]:
                writer.path.unlink()
        gap_counts.report()

    def _identify(self, cells: Cells, facts: Array) -> None:
        facts["key"] = cells.row_keys(self._identifying)

    def _clean(self, facts: dict[str, Array]) -> None:
        self._leave_out_damaged(facts)
        for known in facts.values() if not self._finds_anomalies else ():
            self._drop_error_codes(known)

    def _repair(self, part: str, facts: Array, series: Array, place_of: PlaceOf) -> tuple[Array, Array]:
        return repair_columns(self._decoding, part, series, place_of)

    def _inputs(self, cells: Cells, key: str) -> Array:
        if key not in self._codes:
            return cells.numbers(key, may_be_missing=self._decoding.reading.missing == "fill")
        texts = [category(cell) for cell in cells.text(key)]
        return cells.codes(key, texts, self._codes[key], limits.CATEGORIES, self._decoding)

    def _column(self, part: str, place: int) -> Array:
        return np.array(mapped(self._staged[part][0].path)[:, place])

    def _leave_out_damaged(self, facts: dict[str, Array]) -> None:
        """Leave out the rows whose class or category comes from a damaged line, so that no such class is created."""
        first = self._sheets[0]
        coded = [
            (key, self._labels.classes[place], {part: known["y"][:, place] for part, known in facts.items()})
            for place, key in enumerate(first.labels)
        ]
        for place, key in enumerate(self._names):
            if key in self._codes:
                coded.append((key, self._codes[key], {part: self._column(part, place) for part in facts}))
        for key, names, codes in coded:
            if not names:
                continue
            kept = np.concatenate([codes[part][known["kept"]] for part, known in facts.items()]).astype(int)
            at, width = first.positions.get(key), len(first.names)
            flags = ("garbled", "open") if at == width - 1 and len(kept) >= COMMON else ("garbled",)
            doubtful = [np.any([known[flag] for flag in flags], 0)[known["kept"]] for known in facts.values()]
            damaged = damaged_codes(list(names), kept, np.concatenate(doubtful), at, width)
            reason = f"it looks damaged, and hardly any other line has its {self._names.get(key, key)}"
            for part, known in facts.items():
                self._leave_out(known, np.isin(codes[part], damaged), reason)

    def _drop_error_codes(self, facts: Array) -> None:
        """Leave out the rows whose label is an error code. A forecast keeps such a row, but not as a target."""
        for values, classes in zip(facts["y"].T, self._labels.classes, strict=True):
            if classes:
                continue
            is_code = error_codes(np.where(facts["kept"], values, np.nan))
            if self._decoding.reading.horizon:
                values[is_code] = np.nan
            else:
                self._leave_out(facts, is_code, "its label is a wild value")

    def _leave_out(self, facts: Array, chosen: Array, reason: str) -> None:
        for row in facts[chosen & facts["kept"]]:
            self._sheets[row["sheet"]].leave_out(int(row["line"]), reason)
        facts["kept"][chosen] = False

    def _used_codes(self, place: int, facts: dict[str, Array]) -> Array:
        return np.unique(np.concatenate([self._column(part, place)[known["kept"]] for part, known in facts.items()]))

    def _categories(self, key: str, used: dict[str, Array]) -> list[str] | None:
        names = list(self._codes.get(key, ()))
        return [names[int(code)] for code in used[key]] if key in used else None

    def _store(self, part: str, facts: Array, used: dict[str, Array], gap_counts: GapCounts) -> None:
        decoding, reading = self._decoding, self._decoding.reading
        gap_counts.lose(facts["y"][~facts["kept"], 0])
        order, series = self._arranged(facts)
        facts, start = facts[order], 0
        users = list(self._users)
        for x in chunks(self._staged[part][0].path, order):
            some, start = facts[start : start + len(x)], start + len(x)
            for place, key in enumerate(self._names):
                x[:, place] = np.searchsorted(used[key], x[:, place]) if key in used else x[:, place]
            y = self._labels.stored(some["y"])
            decoding.add(part, x, y, decoding.path, [users[each] for each in some["user"].tolist()] if users else None)
        decoding.keys[part] = facts["key"].copy()
        files = np.array([digest(bytes(sheet.file)) for sheet in self._sheets], np.uint64)
        decoding.lines[part] = mix(files[facts["sheet"]] + facts["line"].astype(np.uint64))
        if not np.isnan(facts["time"]).all():
            decoding.timed_keys[part] = mix(facts["key"] ^ np.nan_to_num(facts["time"]).view(np.uint64))

        def place_of(row: int) -> str:
            return self._sheets[int(facts["sheet"][row])].place(int(facts["line"][row]))

        for place, key in enumerate(() if self._finds_anomalies else self._sheets[0].labels):
            if not self._labels.classes[place]:
                warn_of_label_outliers(decoding, key, facts["y"][:, place], place_of)
        had_gaps, has_gaps = self._repair(part, facts, series, place_of)
        if reading.window:
            decoding.spans[part] = spans_of(series, ~has_gaps)
            self._choose_windows(part, facts, had_gaps, gap_counts)
        else:
            gap_counts.count_rows(facts["y"][:, 0], had_gaps)

    def _choose_windows(self, part: str, facts: Array, had_gaps: Array, gap_counts: GapCounts) -> None:
        decoding, reading, spans = self._decoding, self._decoding.reading, self._decoding.spans[part]
        length, has_target = (reading.window or 1) + (reading.horizon or 0), ~np.isnan(facts["y"]).any(axis=1)
        decoding.series[part] = example_rows(spans, length, reading.stride, has_target)
        if not any(map(len, decoding.series[part])):
            hint = f"Lower training.window{' or training.horizon' * bool(reading.horizon)}. "
            hint += "A window never spans two files, two users, an unreadable row or a long gap."
            hint += " Or raise training.max_gap, if the rows come in bursts." * bool(self._clock.keys)
            ending = " that end with a reading of every label" * (not has_target.all())
            raise InputError(f"{decoding.path} has no {length} readable rows in a row{ending}", hint)
        ends, is_end = np.concatenate(decoding.series[part]), np.zeros(len(facts), bool)
        is_end[np.concatenate(example_rows(spans, length, 1, has_target))] = True
        gap_counts.count_windows(facts["y"][:, 0], sources_of(facts), ends, is_end, had_gaps)
        if reading.horizon:
            warn_of_uneven_horizon(decoding, facts["time"], ends)

    def _arranged(self, facts: Array) -> tuple[Array, Array]:
        """Return the kept rows in the order in which they are stored, and each one's series."""
        reading, kept = self._decoding.reading, np.flatnonzero(facts["kept"])
        if not (reading.window or self._has_gaps):
            return kept, np.zeros(len(kept), int)
        facts = facts[kept]
        arranged = arrange(sources_of(facts), self._breaks(facts), facts["time"], reading)
        if reading.window:
            names = " and ".join(map(repr, self._clock.keys))
            if arranged.is_reordered:
                self._decoding.note(
                    f"rows were put in the order of {names}. training.time: none keeps the files' order"
                )
            if arranged.gaps:
                fix = "training.max_gap sets the longest that a window may span"
                self._decoding.note(f"{names} has {arranged.gaps:,} gap(s), at which windows end. {fix}")
        return kept[arranged.order], arranged.series

    def _breaks(self, facts: Array) -> Array:
        """Return how many lines were left out before each row."""
        left_out = np.array([number << 32 | line for number, each in enumerate(self._sheets) for line in each.left_out])
        breaks: Array = np.searchsorted(left_out, facts["sheet"].astype(np.int64) << 32 | facts["line"])
        return breaks


def sources_of(facts: Array) -> Array:
    sources: Array = facts["sheet"].astype(np.int64) << 32 | facts["user"]
    return sources
