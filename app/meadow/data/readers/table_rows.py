"""Collects a table's rows, and stores those that are examples: in time order, and with short gaps filled."""

from collections.abc import Sequence

import numpy as np

from meadow.data import limits
from meadow.data.arrays import Array, ArrayWriter, chunks, mapped
from meadow.data.dataset import Column, Layout
from meadow.data.decoding import Decoding
from meadow.data.example_keys import mix
from meadow.data.readers.cells import Cells, category
from meadow.data.readers.column_repair import repair_columns, warn_of_label_outliers
from meadow.data.readers.column_types import ColumnTypes
from meadow.data.readers.damaged_values import COMMON, damaged_codes
from meadow.data.readers.gap_counts import GapCounts
from meadow.data.readers.outliers import error_codes
from meadow.data.readers.series import arrange, spans_of
from meadow.data.readers.sheet import Row, Sheet, key_of, tidy
from meadow.data.readers.times import Clock
from meadow.errors import InputError

NO_LABEL = ("", "na", "n/a", "#n/a", "nan", "null")
# What is known of each row besides its inputs. `y` is a number or a class's code, or else NaN.
FACTS = np.dtype(
    [
        *[("sheet", "i4"), ("line", "i4"), ("user", "i4"), ("time", "f8"), ("y", "f8"), ("key", "u8")],
        *[("kept", "?"), ("garbled", "?"), ("open", "?")],  # `open`: no line break ends the row
    ]
)


class Table:
    def __init__(
        self,
        names: dict[str, str],
        survey: ColumnTypes,
        decoding: Decoding,
        clock: Clock | None = None,
        identifying: Sequence[str] = (),
    ) -> None:
        """`identifying` are the columns that a row's key is made from."""
        self._identifying = list(identifying or names)
        self._names, self._types, self._decoding, self._clock = names, survey, decoding, clock or Clock()
        self._codes: dict[str, dict[str, int]] = {key: {} for key in names if not survey.is_numeric(key)}
        self._classes: dict[str, int] = {}
        self._users: dict[str, int] = {}
        self._sheets: list[Sheet] = []
        self._has_gaps = False
        self._staged: dict[str, tuple[ArrayWriter, ArrayWriter]] = {}  # by part, the inputs and the facts

    def add(self, part: str, sheet: Sheet, rows: list[Row]) -> None:
        reading, cells, facts = self._decoding.reading, Cells(sheet, rows, self._types), np.zeros(len(rows), FACTS)
        self._sheets += [] if sheet in self._sheets[-1:] else [sheet]
        facts["y"] = self._targets(cells, sheet.label)
        x = np.stack([self._inputs(cells, key) for key in self._names], axis=1, dtype=np.float32)
        cells.settle(x, self._decoding)
        self._has_gaps |= bool(np.isnan(x).any()) and reading.missing == "fill"
        facts["sheet"], facts["line"], facts["time"] = len(self._sheets) - 1, cells.lines, cells.times(self._clock)
        facts["kept"] = ~np.isin(np.arange(len(rows)), list(cells.unusable))
        facts["key"], facts["open"] = cells.row_keys(self._identifying), facts["line"] == sheet.open_line
        facts["garbled"][list(cells.garbled)] = True
        if (user := key_of(reading.user_column or "")) in sheet.positions:
            facts["user"] = [self._users.setdefault(tidy(cell), len(self._users)) for cell in cells.text(user)]
        if part not in self._staged:
            inputs, known = (ArrayWriter(self._decoding.out / f"staged_{name}{part}.npy") for name in ("x", "facts"))
            self._staged[part] = inputs, known
        for writer, values in zip(self._staged[part], (x, facts), strict=True):
            writer.append(values)

    def finish(self) -> None:
        decoding = self._decoding
        facts = {part: np.load(known.path) for part, (_, known) in self._staged.items()}
        if facts and not decoding.reading.is_0_2:
            self._leave_out_damaged(facts)
            for known in facts.values() if not self._classes else ():
                self._leave_out(
                    known, error_codes(np.where(known["kept"], known["y"], np.nan)), "its label is a wild value"
                )
        decoding.require_mostly_readable(sum(int(each["kept"].sum()) for each in facts.values()), "rows")
        recode = {key: self._used_codes(place, facts) for place, key in enumerate(self._names) if key in self._codes}
        columns = [Column(name=name, categories=self._categories(key, recode)) for key, name in self._names.items()]
        decoding.layout = Layout(columns=columns, window=decoding.reading.window, identifying=self._identifying)
        gap_counts = GapCounts(decoding, list(self._classes))
        for part, known in facts.items():
            if known["kept"].any():
                self._store(part, known, recode, gap_counts)
            for writer in self._staged[part]:
                writer.path.unlink()
        gap_counts.report()

    def _targets(self, cells: Cells, key: str) -> Array:
        if self._types.is_numeric(key):
            return cells.numbers(key, may_be_missing=False)
        texts = [category(cell) for cell in cells.text(key)]
        for index, text in enumerate(texts):
            if text.casefold() in NO_LABEL:
                cells.unusable[index] = f"{cells.name(key)} is {'missing' if text else 'empty'}"
        return self._coded(cells, key, texts, self._classes)

    def _inputs(self, cells: Cells, key: str) -> Array:
        if key not in self._codes:
            return cells.numbers(key, may_be_missing=self._decoding.reading.missing == "fill")
        return self._coded(cells, key, [category(cell) for cell in cells.text(key)], self._codes[key])

    def _coded(self, cells: Cells, key: str, texts: list[str], known: dict[str, int]) -> Array:
        for index, text in enumerate(texts):
            if len(text) > limits.NAME and not self._decoding.reading.is_0_2:
                cells.unusable.setdefault(index, f"{cells.name(key)} is longer than {limits.NAME} characters")
        codes = [
            np.nan if at in cells.unusable else known.setdefault(text, len(known)) for at, text in enumerate(texts)
        ]
        most = limits.CLASSES if known is self._classes else limits.CATEGORIES
        limits.require_at_most(len(known), most, "different values", f"{self._decoding.path}: the column {key!r}")
        return np.array(codes, float)

    def _column(self, part: str, place: int) -> Array:
        return np.array(mapped(self._staged[part][0].path)[:, place])

    def _leave_out_damaged(self, facts: dict[str, Array]) -> None:
        """Leave out the rows whose class or category comes from a damaged line, so that no such class is created."""
        first = self._sheets[0]
        coded = [(first.label, self._classes, {part: known["y"] for part, known in facts.items()})]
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
        gap_counts.lose(facts["y"][~facts["kept"]])
        order, series = self._arranged(facts)
        facts, start = facts[order], 0
        classes, users = np.array(list(self._classes)), list(self._users)
        for x in chunks(self._staged[part][0].path, order):
            some, start = facts[start : start + len(x)], start + len(x)
            for place, key in enumerate(self._names):
                x[:, place] = np.searchsorted(used[key], x[:, place]) if key in used else x[:, place]
            y = classes[some["y"].astype(int)] if self._classes else some["y"]
            decoding.add(part, x, y, decoding.path, [users[each] for each in some["user"].tolist()] if users else None)
        decoding.keys[part] = facts["key"].copy()
        if not np.isnan(facts["time"]).all():
            decoding.timed_keys[part] = mix(facts["key"] ^ np.nan_to_num(facts["time"]).view(np.uint64))

        def place_of(row: int) -> str:
            return self._sheets[int(facts["sheet"][row])].place(int(facts["line"][row]))

        if not self._classes:
            warn_of_label_outliers(decoding, facts["y"], place_of)
        had_gaps, has_gaps = repair_columns(decoding, part, series, place_of)
        if not (window := reading.window):
            gap_counts.count_rows(facts["y"], had_gaps)
            return
        decoding.spans[part] = spans = spans_of(series, ~has_gaps)
        decoding.series[part] = [np.arange(start + window - 1, stop, reading.stride) for start, stop in spans]
        if not any(map(len, decoding.series[part])):
            hint = "Lower training.window. A window never spans two files, two users, an unreadable row or a long gap."
            hint += " Or raise training.max_gap, if the rows come in bursts." * bool(self._clock.keys)
            raise InputError(f"{decoding.path} has no {window} readable rows in a row", hint)
        gap_counts.count_windows(facts["y"], _sources(facts), spans, had_gaps)

    def _arranged(self, facts: Array) -> tuple[Array, Array]:
        """Return the kept rows in the order in which they are stored, and each one's series."""
        reading, kept = self._decoding.reading, np.flatnonzero(facts["kept"])
        if not (reading.window or self._has_gaps):
            return kept, np.zeros(len(kept), int)
        facts = facts[kept]
        left_out = np.array([number << 32 | line for number, each in enumerate(self._sheets) for line in each.left_out])
        breaks = np.searchsorted(left_out, facts["sheet"].astype(np.int64) << 32 | facts["line"])
        arranged = arrange(_sources(facts), breaks, facts["time"], reading)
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


def _sources(facts: Array) -> Array:
    sources: Array = facts["sheet"].astype(np.int64) << 32 | facts["user"]
    return sources
