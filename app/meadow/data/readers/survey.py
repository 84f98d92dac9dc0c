"""A first pass over CSV files: which columns hold numbers, which categories, and what a number's comma means."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from meadow.data import limits
from meadow.data.decoding import Decoding
from meadow.data.readers.numbers import DATE_OR_TIME, MARKS, MISSING, WITH_UNIT, parse, plain_numbers
from meadow.data.readers.sheet import Sheet, key_of
from meadow.errors import InputError

# A model would learn when, or in which order, its data was logged.
COUNTERS = ("time", "timestamp", "date", "datetime", "id", "index", "unnamed: 0")
FEW_ROWS = 20  # so few may all differ and still be categories


@dataclass
class Tally:
    kinds: Counter[str] = field(default_factory=Counter)  # of cells: number, date, unit, none or text
    examples: dict[str, str] = field(default_factory=dict)
    texts: set[str] = field(default_factory=set)

    @property
    def kind(self) -> str:
        """`none` is a gap among numbers, and a value of its own elsewhere."""
        return next((kind for kind, _ in self.kinds.most_common() if kind != "none"), "text" if self.kinds else "empty")

    @property
    def all_differ(self) -> bool:
        return len(self.texts) == self.kinds.total() > FEW_ROWS


@dataclass
class Marks:
    """The evidence of one column in one file."""

    votes: Counter[str] = field(default_factory=Counter)
    ambiguous: tuple[int, str] | None = None  # a line, and a cell such as 1,234


class Survey:
    def __init__(self, decoding: Decoding) -> None:
        self._decoding = decoding
        self._tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self._marks: defaultdict[Sheet, defaultdict[str, Marks]] = defaultdict(lambda: defaultdict(Marks))
        self.rows = 0

    def count(self, sheet: Sheet, rows: list[tuple[int, list[str]]], keys: Iterable[str]) -> None:
        self.rows += len(rows)
        limits.require_at_most(self.rows, limits.EXAMPLES, "rows", self._decoding.path)
        columns = list(zip(*(cells for _, cells in rows), strict=True))
        for key in keys:
            cells, tally, marks = columns[sheet.positions[key]], self._tallies[key], self._marks[sheet][key]
            if plain_numbers(cells) and (marks.votes["point"] or "." not in "".join(cells)):
                tally.kinds["number"] += len(cells)
                marks.votes["point"] += sum("." in cell for cell in cells) if marks.votes["point"] else 0
                continue
            for (line, _), cell in zip(rows, cells, strict=True):
                self._count_cell(line, cell.strip(), tally, marks)

    def is_numeric(self, key: str) -> bool:
        return self._tallies[key].kind == "number" and key not in map(key_of, self._decoding.reading.categorical)

    def is_usable(self, key: str, name: str) -> bool:
        """Raises InputError where leaving the column out, or taking it as categories, would be a guess."""
        tally, reading, path = self._tallies[key], self._decoding.reading, self._decoding.path
        if (
            key in COUNTERS
            and key not in map(key_of, (*reading.inputs, *reading.categorical))
            and tally.kind == "number"
        ):
            self._decoding.note(f"the column {name!r} is taken for a clock or a counter, and is not an input")
            return False
        if key in map(key_of, reading.categorical) or tally.kind == "number":
            return True
        example, choose = tally.examples.get(tally.kind), "List it in training.ignore, or in training.categorical"
        if tally.kind in ("empty", "date"):
            what = "is empty" if tally.kind == "empty" else "holds dates or times"
            if reading.inputs:
                raise InputError(f"{path}: the column {name!r} {what}", "Take it out of training.inputs.")
            self._decoding.note(f"the column {name!r} {what}, and is not an input")
            return False
        if tally.kind == "unit":
            hint = f"Write them as plain numbers. Or {choose.lower()}."
            raise InputError(f"{path}: the column {name!r} holds numbers with a sign or unit, as in {example!r}", hint)
        if len(tally.texts) > limits.CATEGORIES or tally.all_differ:
            problem = f"the column {name!r} holds ids or free text, as in {example!r}"
            raise InputError(f"{path}: {problem}", f"{choose} if it has {limits.CATEGORIES:,} values at most.")
        return True

    def check_label(self, key: str) -> None:
        tally, is_listed = self._tallies[key], key in map(key_of, self._decoding.reading.categorical)
        if (tally.kind in ("unit", "date") or tally.all_differ) and not is_listed:
            problem = f"the label {key!r} holds neither plain numbers nor classes, as in {tally.examples[tally.kind]!r}"
            hint = "Write plain numbers, or check training.label. For classes, list it in training.categorical."
            raise InputError(f"{self._decoding.path}: {problem}", hint)

    def style(self, sheet: Sheet, key: str) -> str:
        """By the setting, else by the column's own cells, else by the rest of its file."""
        marks = self._marks[sheet][key]
        if (style := self._decoding.reading.decimal) or marks.votes.total():
            return style or marks.votes.most_common(1)[0][0]
        shown = {style for other in self._marks[sheet].values() for style in +other.votes}
        if marks.ambiguous is None or len(shown) == 1:
            return next(iter(shown), "point") if marks.ambiguous else "point"
        line, cell = marks.ambiguous
        if "." in cell and sheet.separator != ";" and not shown:
            return "point"
        meanings = " or ".join(f"{parse(cell, style):g}" for style in MARKS)
        raise InputError(
            f"{sheet.file}:{line}: {cell} could mean {meanings}",
            "Set training.decimal to point or comma: the mark that comes before the fraction.",
        )

    @staticmethod
    def _count_cell(line: int, cell: str, tally: Tally, marks: Marks) -> None:
        if cell.casefold() in MISSING:
            return
        values = {style: value for style in MARKS if (value := parse(cell, style)) is not None}
        if len(values) == 1:
            marks.votes.update(values.keys())
        elif len(set(values.values())) == 2:
            marks.ambiguous = marks.ambiguous or (line, cell)
        kind = "number" if values else _kind_of_text(cell)
        tally.kinds[kind] += 1
        tally.examples.setdefault(kind, cell[:40])
        if not values and len(tally.texts) <= limits.CATEGORIES:
            tally.texts.add(cell)


def _kind_of_text(cell: str) -> str:
    if cell.casefold() == "none":
        return "none"
    return "date" if DATE_OR_TIME.fullmatch(cell) else "unit" if WITH_UNIT.fullmatch(cell) else "text"
