"""One CSV file: its separator, its header wherever that is, and its rows."""

import bisect
import csv
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from meadow.data import limits
from meadow.data.decoding import Decoding
from meadow.data.readers.endings import without_ending
from meadow.data.readers.lines import UNDECODED, BadFile, Lines, wrong_encoding
from meadow.data.readers.numbers import DATE_OR_TIME, parse

SEPARATORS = ",;\t|"
SPACES = " "  # separate the cells only where nothing else does
USUAL_LABELS = ("label", "target", "class")
HEADER_WITHIN = 50  # lines
LINES_IN_A_CELL = 200
CELLS_AT_ONCE = 50_000
CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
UNDECODED_SHARE = 0.01  # of the lines. More than noise on a wire explains

Row = tuple[int, list[str]]  # with its line


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def key_of(name: str) -> str:
    """What two spellings of one column's name share."""
    return tidy(name).casefold()


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]

    @property
    def keys(self) -> list[str]:
        return [key_of(name) for name in self.names if name]

    def label(self, named: str | None) -> str:
        """The key of the label's column, or nothing if this line is no header. Beside an x, a y is an axis."""
        keys = self.keys
        wanted = [key_of(named)] if named else [*USUAL_LABELS, *(() if "x" in keys else "y")]
        return next((key for key in wanted if key in keys and len(keys) > 1), "")


def _names(line: str, separator: str) -> list[str]:
    plain = line.removeprefix("# ")  # as numpy.savetxt writes a header
    plain = plain.strip() if separator == SPACES else plain
    return list(map(tidy, next(csv.reader([plain], delimiter=separator, skipinitialspace=True), [])))


class Sheet:
    def __init__(self, file: Path, decoding: Decoding, inputs: Sequence[str] = ()) -> None:
        """With `inputs`, the file must have those columns and needs no label. Raises BadFile."""
        self.file = file
        self.left_out: list[int] = []  # lines, in order
        self._decoding, self._needs_label = decoding, not inputs
        self._lines = Lines(file, decoding.reading.encoding)
        header = self._header_naming(inputs) if inputs else self._find_header(decoding.reading.label)
        self._header_line, self.separator, self.names = header
        self.label = header.label(decoding.reading.label)
        self._landmark = key_of(inputs[0]) if inputs else self.label  # shows a repeated header cheaply
        self._keys = [key_of(name) for name in self.names]
        self.positions = {key: position for position, key in enumerate(self._keys) if key}
        limits.require_at_most(len(self.names), limits.COLUMNS, "columns", file)
        if twice := [key for key, count in Counter(self._keys).items() if key and count > 1]:
            raise BadFile(file, f"has two columns named {twice[0]!r}", "Rename one of them.")
        self._reports = False
        self._open_line = 0  # the last one, if no line break ends it

    def batches(self, report: bool = False) -> Iterator[tuple[list[Row], int]]:
        """Rows of the header's width, with the bytes read so far. With `report`, the others are counted and named."""
        self._reports = report
        rows = self._rows()
        if not self._decoding.reading.is_0_2:
            rows = without_ending(rows, self._is_open, self._body, self._skip)
        while batch := list(islice(rows, max(1, CELLS_AT_ONCE // len(self.names)))):
            yield batch, self._lines.position

    def require_text(self) -> None:
        """Raise BadFile if the file has another encoding. Leaving out its lines with accents would bias the rest."""
        number = undecoded = 0
        for number, line in self._lines:  # noqa: B007
            # Garbage from a power cut has control characters, and text in another encoding has none.
            undecoded += not line.isascii() and bool(UNDECODED.search(line)) and not CONTROL.search(line)
        if undecoded > max(1, UNDECODED_SHARE * number):
            raise wrong_encoding(self.file, self._lines.encoding)

    def leave_out(self, line: int, reason: str) -> None:
        bisect.insort(self.left_out, line)
        self._decoding.leave_out(self.place(line), reason)

    def place(self, line: int) -> str:
        return f"{self._decoding.shown(self.file)}:{line}"

    def gaps_before(self, line: int) -> int:
        return bisect.bisect(self.left_out, line)

    def _skip(self, line: int, reason: str) -> None:
        if self._reports:
            self.leave_out(line, reason)

    def _is_open(self, line: int) -> bool:
        return line == self._open_line

    def _body(self) -> Iterator[tuple[int, str]]:
        return islice(self._lines, self._header_line, None)

    def _sound_lines(self) -> Iterator[tuple[int, str]]:
        number = self._header_line
        for number, line in self._body():
            if flaw := self._lines.flaw(line):
                self._skip(number, flaw)
            else:
                self._open_line = 0 if line[-1] in "\r\n" else number
                yield number, line
        if self._lines.is_cut:
            self._skip(number + 1, "the file is cut short or damaged from here on")

    def _rows(self) -> Iterator[Row]:
        keys, unnamed = self._keys, [at for at, key in enumerate(self._keys) if not key]
        width, named, order = len(keys), max(self.positions.values()) + 1, None
        for line, cells in self._records():
            if not (joined := "".join(cells)).strip():
                continue
            if self._landmark in joined.casefold() and (again := self._header_in(cells)):  # as in joined files
                order = None if again == keys else [again.index(key) if key in again else -1 for key in keys]
                width, named = len(again), max(at for at, key in enumerate(again) if key) + 1
                if extra := [key for key in again if key and key not in keys]:
                    self._decoding.note(f"{self.place(line)}: the header there adds {len(extra)} column(s), not read")
            elif len(cells) >= named and not "".join(cells[width:]).strip():
                cells = (cells + [""] * width)[:width] if len(cells) != width else cells
                yield line, cells if order is None else [cells[at] if at >= 0 else "" for at in order]
                if self._reports and order is None and any(cells[at].strip() for at in unnamed):
                    self._decoding.note("a column without a name is not an input")
            else:
                self._skip(line, f"it has {len(cells)} cell(s), not {named}")

    def _records(self) -> Iterator[Row]:
        """A quoted cell may hold line breaks. A quote that a torn line leaves open costs only that line."""
        lines, separator = self._sound_lines(), self.separator
        waiting: deque[tuple[int, str]] = deque()  # lines that were read ahead

        def ahead() -> Iterator[str]:
            for place in range(LINES_IN_A_CELL):
                waiting.extend(islice(lines, int(place == len(waiting))))
                if place < len(waiting):
                    yield waiting[place][1]
            raise csv.Error

        while numbered := (waiting.popleft() if waiting else next(lines, None)):
            number, line = numbered
            if '"' not in line:
                yield number, line.split() if separator == SPACES else line.rstrip("\r\n").split(separator)
                continue
            reader = csv.reader(chain([line], ahead()), delimiter=separator, skipinitialspace=True)
            try:
                cells = next(reader)
                if reader.line_num > 1 and self._has_taken_in_rows(cells):
                    raise csv.Error
            except csv.Error:
                self._skip(number, "a quote opens there, and does not close")
                continue
            for _ in range(reader.line_num - 1):
                waiting.popleft()
            yield number, cells

    def _has_taken_in_rows(self, cells: list[str]) -> bool:
        named = max(self.positions.values()) + 1
        return not named <= len(cells) <= len(self.names) or any(cell.count(self.separator) >= named for cell in cells)

    def _header_in(self, cells: list[str]) -> list[str] | None:
        """Return the keys, if the line is a header. A logger's new version may have moved or changed some columns."""
        if self._decoding.reading.is_0_2:
            return self._keys if list(map(key_of, cells)) == self._keys else None
        keys = [key_of(cell.lstrip("\ufeff").removeprefix("# ").strip('"')) for cell in cells]
        shared = self.positions.keys() & keys
        return keys if self._landmark in shared and 2 * len(shared) > len(self.positions) else None

    def _possible_headers(self) -> list[Header]:
        lines = [line[: csv.field_size_limit()] for _, line in islice(self._lines, HEADER_WITHIN)]
        if (self._lines.is_cut and not lines) or any(map(UNDECODED.search, lines[:1])):
            raise self._unreadable(lines)
        return [
            Header(number, separator, _names(line, separator))
            for number, line in enumerate(lines, 1)
            for separator in (SEPARATORS if {*line} & {*SEPARATORS} or self._decoding.reading.is_0_2 else "," + SPACES)
            if not self._lines.flaw(line)
        ]

    def _unreadable(self, lines: list[str]) -> BadFile:
        if self.file.suffix.lower() == ".gz" and not lines:
            return BadFile(self.file, "is cut short or damaged", "Remove it.")
        return wrong_encoding(self.file, self._lines.encoding)

    def _lacking(self, problem: str, hint: str) -> BadFile:
        """The column may be missing because the file's start cannot be read."""
        start = [line for _, line in islice(self._lines, HEADER_WITHIN)]
        if start and not start[0].strip("\0"):
            return BadFile(self.file, "holds only zero bytes, as after a power cut", "Remove it.")
        if any(map(UNDECODED.search, start)) or (start and start[0].count("\0") > len(start[0]) / 3):
            return wrong_encoding(self.file, self._lines.encoding)
        if len(start) == 1 and start[0][-1] not in "\r\n":
            return BadFile(self.file, "ends within its first line", "A table needs a header line and rows.")
        return BadFile(self.file, problem, hint)

    def _header_naming(self, inputs: Sequence[str]) -> Header:
        wanted, nothing = set(map(key_of, inputs)), Header(0, "", [])
        header = max(self._possible_headers(), key=lambda each: len(wanted.intersection(each.keys)), default=nothing)
        if missing := [name for name in inputs if key_of(name) not in header.keys]:
            hint = f"The model needs a header line that names {', '.join(inputs[:30])}."
            raise self._lacking(f"has no column {missing[0]!r}", hint)
        return header

    def _find_header(self, label: str | None) -> Header:
        """The fullest line that names the label. Titles and comments may come before it."""
        readings = self._possible_headers()
        fitting = [each for each in readings if each.label(label) and self._is_plausible(each, readings)]
        if fitting:
            without_numbers = [each for each in fitting if not any(key[0].isdigit() for key in each.keys)]
            return max([fitting[0], *without_numbers], key=lambda each: len(each.keys))
        problem = f"has no column {label!r}" if label else "has no column named label, target or class"
        raise self._lacking(problem, f"Set training.label to the column to predict. {self._seeming_columns(readings)}")

    @staticmethod
    def _is_plausible(header: Header, readings: list[Header]) -> bool:
        """A sentence with the word `label` in it is no header."""
        below = [each for each in readings if each.line > header.line and each.separator == SPACES and each.names]
        return header.separator != SPACES or (
            bool(below) and len(below[0].names) == len(header.names) and _has_data(below[0])
        )

    def _seeming_columns(self, readings: list[Header]) -> str:
        """Names a line's cells only if it is clearly a header, since a row's content must not leave a device."""
        widest = max(readings, key=lambda each: len(each.keys), default=Header(0, "", []))
        below = [each for each in readings if each.line > widest.line and each.separator == widest.separator]
        if len(widest.keys) > 1 and not _has_data(widest) and any(map(_has_data, below[:2])):
            return f"Its columns seem to be {', '.join(filter(None, widest.names[:30]))}."
        return "It needs a header line."


def _has_data(line: Header) -> bool:
    return any(
        parse(cell, "point") is not None or parse(cell, "comma") is not None or DATE_OR_TIME.fullmatch(cell)
        for cell in line.names
    )
