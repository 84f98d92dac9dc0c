"""A first pass over CSV files: which columns hold numbers, which categories, and what a number's comma means."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from meadow.data import limits
from meadow.data.decoding import Decoding
from meadow.data.readers.anomaly_labels import answer
from meadow.data.readers.numbers import FAULTS, MARKS, MISSING, WITH_UNIT, parse, plain_numbers
from meadow.data.readers.sheet import Sheet, key_of
from meadow.data.readers.times import (
    CLOCK_NAME,
    DAY_FIRST,
    MONTH_FIRST,
    Clock,
    are_digits_of_dates,
    date_formats,
    date_part,
    is_time,
    units_in_a_second,
)
from meadow.errors import InputError

# These are not inputs by default: a model would learn when, or in which order, its data was logged.
COUNTERS = ("time", "timestamp", "date", "datetime", "id", "index", "unnamed: 0")
FEW_ROWS = 20  # up to this many cells may all differ and still be categories
AS_CATEGORIES = "For categories, list it in training.categorical"
SAMPLED = 500  # numbers or dates of a column
FEW_TEXTS, MANY_NUMBERS = 5, 10  # counts of different values that mark a column of numbers with frequent error codes


@dataclass
class Tally:
    """What the first pass has seen in one column, over all files."""

    kinds: Counter[str] = field(default_factory=Counter)  # of cells: number, date, unit, none or text
    examples: dict[str, str] = field(default_factory=dict)  # the file and line of each kind's first cell
    texts: set[str] = field(default_factory=set)
    numbers: list[float] = field(default_factory=list)  # the first SAMPLED of them
    dates: set[str] = field(default_factory=set)
    has_time_of_day: bool = False

    @property
    def kind(self) -> str:
        """The most common kind of cell other than `none`, which is a gap among numbers and a category elsewhere."""
        return next((kind for kind, _ in self.kinds.most_common() if kind != "none"), "text" if self.kinds else "empty")

    @property
    def all_differ(self) -> bool:
        return len(self.texts) == self.kinds.total() > FEW_ROWS

    @property
    def is_numbers_among_codes(self) -> bool:
        return len(set(self.numbers)) >= MANY_NUMBERS and len(self.texts) <= FEW_TEXTS

    @property
    def is_monotonic(self) -> bool:
        steps = np.diff(self.numbers)
        rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        return bool(rises + falls >= 2 and min(rises, falls) <= 0.05 * (rises + falls))


@dataclass
class Marks:
    """The evidence for the decimal mark, point or comma, in one column of one file."""

    votes: Counter[str] = field(default_factory=Counter)
    ambiguous: tuple[int, str] | None = None  # the line and the mark of a cell such as 1,234


class ColumnTypes:
    def __init__(self, decoding: Decoding) -> None:
        self._decoding = decoding
        self._tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self._marks: defaultdict[Sheet, defaultdict[str, Marks]] = defaultdict(lambda: defaultdict(Marks))
        self.rows = 0
        self._labels: set[str] = set()

    def count(self, sheet: Sheet, rows: list[tuple[int, list[str]]], keys: Iterable[str]) -> None:
        self.rows += len(rows)
        limits.require_at_most(self.rows, limits.EXAMPLES, "rows", self._decoding.path)
        columns = list(zip(*(cells for _, cells in rows), strict=True))
        self._labels.update(sheet.labels)
        for key in keys:
            cells, tally, marks = columns[sheet.positions[key]], self._tallies[key], self._marks[sheet][key]
            if (plain := plain_numbers(cells)) and (marks.votes["point"] or "." not in "".join(cells)):
                tally.kinds["number"] += len(cells)
                tally.numbers += plain[: SAMPLED - len(tally.numbers)]
                marks.votes["point"] += sum("." in cell for cell in cells) if marks.votes["point"] else 0
                continue
            for (line, _), cell in zip(rows, cells, strict=True):
                self._count_cell(sheet, line, key, cell.strip())

    def kind(self, key: str) -> str:
        """Return number, text, date, unit or empty."""
        tally = self._tallies[key]
        if self._decoding.reading.is_0_2 or self._is_only_a_label(key) or tally.kind != "text":
            return tally.kind
        if all(text.casefold() in FAULTS for text in tally.texts) and not tally.numbers:
            return "empty"  # a sensor that has never worked
        return "number" if tally.is_numbers_among_codes else "text"

    def is_numeric(self, key: str) -> bool:
        return self.kind(key) == "number" and key not in map(key_of, self._decoding.reading.categorical)

    def is_yes_or_no(self, key: str) -> bool:
        """Whether the column says yes or no in words, however they are spelt, and is not listed as categories."""
        tally = self._tallies[key]
        is_listed = key in map(key_of, self._decoding.reading.categorical)
        says_only_that = None not in map(answer, tally.texts) and {*tally.numbers} <= {0, 1}
        return bool(tally.texts) and says_only_that and not is_listed

    def missing_share(self, key: str) -> float:
        kinds = self._tallies[key].kinds
        present = kinds["number"] if self.is_numeric(key) else kinds.total() * (self.kind(key) != "empty")
        return 1 - present / max(self.rows, 1) if self.rows else 0

    def is_clock(self, key: str) -> bool:
        """Whether the column holds numbers that say when its row was logged."""
        tally, time = self._tallies[key], self._decoding.reading.time
        if self.kind(key) != "number" or self._decoding.reading.is_0_2 or key in self._labels:
            return False
        is_named, is_unix = (
            bool(CLOCK_NAME.fullmatch(key)),
            bool(units_in_a_second(tally.numbers)) or are_digits_of_dates(tally.numbers),
        )
        return key == key_of(time) or (is_named and key in COUNTERS) or is_named + is_unix + tally.is_monotonic >= 2

    def is_usable(self, key: str, name: str) -> bool:
        """Return whether the column is an input. Raise InputError if dropping or keeping it would be a guess."""
        tally, kind, reading, note = self._tallies[key], self.kind(key), self._decoding.reading, self._decoding.note
        is_named = key in map(key_of, (*reading.inputs, *reading.known_inputs))
        if key in map(key_of, reading.categorical) or key in self._labels:  # a forecast's labels are inputs
            return True
        if kind == "number" and not is_named and (key in COUNTERS or self.is_clock(key)):
            note(
                f"the column {name!r} is taken for a clock or a counter, and is not an input unless in training.inputs"
            )
            return False
        if kind == "number":
            if not (is_named or reading.is_0_2) and len(set(tally.numbers)) >= SAMPLED / 2 and tally.is_monotonic:
                fix = "If it is a clock, name it in training.time. If it is a counter, list it in training.ignore"
                note(f"Warning: the column {name!r} keeps rising or falling, and is taken for an input. {fix}")
            if tally.kind == "text":
                note(
                    f"Warning: the column {name!r} is mostly text, and is taken for numbers with gaps. {AS_CATEGORIES}"
                )
            return True
        if kind in ("empty", "date"):
            what = "is empty" if kind == "empty" else "holds dates or times"
            if reading.inputs and (kind == "date" or reading.missing == "drop"):
                raise InputError(
                    f"{self._decoding.path}: the column {name!r} {what}", "Take it out of training.inputs."
                )
            note(f"the column {name!r} {what}, and is not an input")
            return False
        return self._is_categories(tally, name, is_named)

    def _is_categories(self, tally: Tally, name: str, is_named: bool) -> bool:
        place, choose = tally.examples.get(tally.kind), "List it in training.ignore, or in training.categorical"
        if tally.kind == "unit":
            hint = f"Write them as plain numbers. Or {choose.lower()}."
            raise InputError(f"{place}: the column {name!r} holds numbers with a sign or unit", hint)
        if len(tally.texts) > limits.CATEGORIES or tally.all_differ:
            problem = f"the column {name!r} holds ids or free text"
            raise InputError(f"{place}: {problem}", f"{choose} if it has {limits.CATEGORIES:,} values at most.")
        is_remarks = len(tally.texts) == tally.kinds.total() < self.rows / 10
        if is_remarks and not is_named and not self._decoding.reading.is_0_2:
            self._decoding.note(
                f"Warning: the column {name!r} is taken for remarks, and is not an input. {AS_CATEGORIES}"
            )
            return False
        return True

    def check_label(self, key: str) -> None:
        tally, is_listed = self._tallies[key], key in map(key_of, self._decoding.reading.categorical)
        if self._decoding.reading.horizon and self.rows and not self.is_numeric(key):
            found = {"empty": "is empty", "number": "is listed in training.categorical"}.get(self.kind(key))
            raise InputError(
                f"{self._decoding.path}: the label {key!r} {found or 'holds text'}, but a forecast predicts quantities",
                "Name a column of plain numbers in training.label. To predict classes, remove training.horizon.",
            )
        if (tally.kind in ("unit", "date") or tally.all_differ) and not is_listed:
            hint = "Write plain numbers, or check training.label. For classes, list it in training.categorical."
            place = tally.examples[tally.kind]
            raise InputError(f"{place}: the label {key!r} holds neither plain numbers nor classes", hint)

    def clock(self, keys: Iterable[str]) -> Clock:
        """Choose the time column among `keys`, which the first pass must have counted."""
        time, tallies = key_of(self._decoding.reading.time), self._tallies
        found = [key for key in keys if key not in self._labels and (self.kind(key) == "date" or self.is_clock(key))]
        if time not in ("auto", "none", *found):
            hint = "Name a column of dates, times or numbers, or set it to auto or none."
            raise InputError(f"training.time: {self._decoding.path} has no times in a column {time!r}", hint)
        if time == "none" or not found:
            return Clock()
        key = min(found, key=lambda key: (key != time, not CLOCK_NAME.fullmatch(key)))
        if self.kind(key) == "number":
            return Clock(
                (key,),
                unit=units_in_a_second(numbers := tallies[key].numbers) or 1,
                digits=are_digits_of_dates(numbers),
            )
        days = [each for each in found if self.kind(each) == "date" and not tallies[each].has_time_of_day]
        hours = [each for each in found if self.kind(each) == "date" and not tallies[each].dates]
        chosen = (days[0], hours[0]) if days and hours and key in (days[0], hours[0]) else (key,)
        forms = date_formats(tallies[chosen[0]].dates)
        if not forms and tallies[chosen[0]].dates:
            self._decoding.note(
                f"Warning: the dates in {key!r} cannot be read, so rows keep their order. Write 2025-01-31"
            )
        is_ambiguous = {*forms} & {*DAY_FIRST} and {*forms} & {*MONTH_FIRST} and len(tallies[chosen[0]].dates) > 1
        if is_ambiguous and self._decoding.reading.window:
            guess = f"the dates in {key!r} are taken to have the {'day' if forms[0] in DAY_FIRST else 'month'} first"
            self._decoding.note(f"Warning: {guess}. If that is wrong, set training.time to none")
        return Clock(chosen, forms[0]) if forms else Clock(chosen)

    def style(self, sheet: Sheet, key: str) -> str:
        """Return the column's decimal mark: from the setting, else from its cells, else from the rest of its file."""
        marks = self._marks[sheet][key]
        if (style := self._decoding.reading.decimal) or marks.votes.total():
            return style or marks.votes.most_common(1)[0][0]
        shown = {style for other in self._marks[sheet].values() for style in +other.votes}
        if marks.ambiguous is None or len(shown) == 1:
            return next(iter(shown), "point") if marks.ambiguous else "point"
        line, mark = marks.ambiguous
        if mark == "." and sheet.separator != ";" and not shown:
            return "point"
        raise InputError(
            f"{sheet.file}:{line}: the {mark!r} in {sheet.names[sheet.positions[key]]} may mark thousands or decimals",
            "Set training.decimal to point or comma: the mark that comes before the fraction.",
        )

    def _is_only_a_label(self, key: str) -> bool:
        """Whether the column is a label and no input. A word such as `error` is then a class, and not a gap."""
        return key in self._labels and not self._decoding.reading.horizon

    def _count_cell(self, sheet: Sheet, line: int, key: str, cell: str) -> None:
        if cell.casefold() in MISSING:
            return
        tally, marks = self._tallies[key], self._marks[sheet][key]
        values = {style: value for style in MARKS if (value := parse(cell, style)) is not None}
        if len(values) == 1:
            marks.votes.update(values.keys())
        elif len(set(values.values())) == 2:
            marks.ambiguous = marks.ambiguous or (line, "." if "." in cell else ",")
        kind = "number" if values else _kind_of_text(cell)
        if kind == "text" and cell.casefold() in FAULTS and not self._decoding.reading.is_0_2:
            kind = "text" if self._is_only_a_label(key) else "none"
        tally.kinds[kind] += 1
        if kind not in tally.examples:
            tally.examples[kind] = f"{sheet.file}:{line}"
        if values and len(tally.numbers) < SAMPLED:
            tally.numbers.append(next(iter(values.values())))
        if not values and len(tally.texts) <= limits.CATEGORIES:
            tally.texts.add(cell)
        if kind == "date":
            tally.has_time_of_day |= ":" in cell or "_" in cell or "T" in cell[8:11]
            if len(tally.dates) < SAMPLED and (date := date_part(cell)):
                tally.dates.add(date)


def _kind_of_text(cell: str) -> str:
    if cell.casefold() == "none":
        return "none"
    return "date" if is_time(cell) else "unit" if WITH_UNIT.fullmatch(cell) else "text"
