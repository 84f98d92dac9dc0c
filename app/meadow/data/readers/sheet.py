"""One CSV file: its separator, its header wherever that is, and its rows."""

import bisect
import csv
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from meadow.data import limits
from meadow.data.decoding import Decoding
from meadow.errors import InputError

SEPARATORS = ",;\t|"
USUAL_LABELS = ("label", "target", "class")
HEADER_WITHIN = 50  # lines
CELLS_AT_ONCE = 50_000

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
    return list(map(tidy, next(csv.reader([plain], delimiter=separator, skipinitialspace=True), [])))


class Sheet:
    def __init__(self, file: Path, decoding: Decoding, inputs: Sequence[str] = ()) -> None:
        """With `inputs`, the file must have those columns and needs no label."""
        self.file = file
        self._left_out: list[int] = []
        self._decoding = decoding
        header = self._header_naming(inputs) if inputs else self._find_header(decoding.reading.label)
        self._header_line, self.separator, self.names = header
        self.label = header.label(decoding.reading.label)
        self._landmark = key_of(inputs[0]) if inputs else self.label  # shows a repeated header cheaply
        self._keys = [key_of(name) for name in self.names]
        self.positions = {key: position for position, key in enumerate(self._keys) if key}
        limits.require_at_most(len(self.names), limits.COLUMNS, "columns", file)
        if twice := [key for key, count in Counter(self._keys).items() if key and count > 1]:
            raise InputError(f"{file} has two columns named {twice[0]!r}", "Rename one of them.")

    def batches(self, report: bool = False) -> Iterator[tuple[list[Row], int]]:
        """Rows of the header's width, with the bytes read so far. With `report`, the others are counted and named."""
        with self._open() as text:
            rows = self._rows(text, report)
            while batch := list(islice(rows, max(1, CELLS_AT_ONCE // len(self.names)))):
                yield batch, text.buffer.tell()  # type: ignore[attr-defined]

    def leave_out(self, line: int, reason: str) -> None:
        bisect.insort(self._left_out, line)
        self._decoding.leave_out(f"{self._decoding.shown(self.file)}:{line}", reason)

    def gaps_before(self, line: int) -> int:
        return bisect.bisect(self._left_out, line)

    def _rows(self, text: IO[str], report: bool) -> Iterator[Row]:
        reader = csv.reader(islice(text, self._header_line, None), delimiter=self.separator, skipinitialspace=True)
        width, named, ended = len(self.names), max(self.positions.values()) + 1, self._header_line
        unnamed = [at for at, key in enumerate(self._keys) if not key]
        try:
            for cells in reader:
                line, ended = ended + 1, self._header_line + reader.line_num
                if not (joined := "".join(cells)).strip() or self._is_header(
                    cells
                ):  # files joined end to end repeat it
                    continue
                if ended > line and any(cell.count(self.separator) >= named > 1 for cell in cells):
                    raise csv.Error("a quote opens here, and takes in the lines below")
                if "\0" in joined:  # what a power cut leaves
                    if report:
                        self.leave_out(line, "it is damaged")
                elif len(cells) >= named and not "".join(cells[width:]).strip():
                    yield line, (cells + [""] * width)[:width] if len(cells) != width else cells
                    if report and any(cells[at].strip() for at in unnamed if at < len(cells)):
                        self._decoding.note("a column without a name is not an input")
                elif report:
                    self.leave_out(line, f"it has {len(cells)} cell(s), not {named}")
        except csv.Error as error:
            at = ended + 1 if "limit" in str(error) else line
            raise InputError(f"{self.file}:{at}: {error}", "Close or remove that quote.") from None

    def _is_header(self, cells: list[str]) -> bool:
        at = self.positions[self._landmark]
        return len(cells) > at and cells[at].casefold() == self._landmark and list(map(key_of, cells)) == self._keys

    def _possible_headers(self) -> list[Header]:
        with self._open() as text:
            lines = [line[: csv.field_size_limit()] for line in islice(text, HEADER_WITHIN)]
        return [
            Header(number, separator, _names(line, separator))
            for number, line in enumerate(lines, 1)
            for separator in SEPARATORS
        ]

    def _header_naming(self, inputs: Sequence[str]) -> Header:
        wanted, nothing = set(map(key_of, inputs)), Header(0, "", [])
        header = max(self._possible_headers(), key=lambda each: len(wanted.intersection(each.keys)), default=nothing)
        if missing := [name for name in inputs if key_of(name) not in header.keys]:
            hint = f"The model needs a header line that names {', '.join(inputs[:30])}."
            raise InputError(f"{self.file} has no column {missing[0]!r}", hint)
        return header

    def _find_header(self, label: str | None) -> Header:
        """The fullest line that names the label. Titles and comments may come before it."""
        readings = self._possible_headers()
        if fitting := [each for each in readings if each.label(label)]:
            without_numbers = [each for each in fitting if not any(key[0].isdigit() for key in each.keys)]
            return max([fitting[0], *without_numbers], key=lambda each: len(each.keys))
        widest = max((list(filter(None, each.names)) for each in readings), key=len, default=[])
        problem = f"has no column {label!r}" if label else "has no column named label, target or class"
        columns = f"Its columns seem to be {', '.join(widest[:30])}." if len(widest) > 1 else "It needs a header line."
        raise InputError(f"{self.file} {problem}", f"Set training.label to the column to predict. {columns}")

    @contextmanager
    def _open(self) -> Iterator[IO[str]]:
        try:
            with self.file.open(encoding="utf-8-sig", newline="") as text:
                yield text
        except UnicodeDecodeError:
            raise InputError(f"{self.file} is not UTF-8 text", 'Save it again as "CSV UTF-8".') from None
