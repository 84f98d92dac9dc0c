"""One CSV file: its separator, its header wherever that is, and its rows."""

import bisect
import csv
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

from meadow.data import limits
from meadow.data.decoding import Decoding
from meadow.errors import InputError

SEPARATORS = ",;\t|"
USUAL_LABELS = ("label", "target", "class", "y")
HEADER_WITHIN = 50  # lines
CELLS_AT_ONCE = 50_000

Row = tuple[int, list[str]]  # with its line


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def key_of(name: str) -> str:
    """What two spellings of one column's name share."""
    return tidy(name).casefold()


class Sheet:
    def __init__(self, file: Path, decoding: Decoding) -> None:
        self.file = file
        self._left_out: list[int] = []
        self._decoding = decoding
        self._header_line, self.separator, self.names, self.label = self._find_header(decoding.reading.label)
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
                if not "".join(cells).strip() or self._is_header(cells):  # files joined end to end repeat it
                    continue
                if ended > line and any(cell.count(self.separator) >= named > 1 for cell in cells):
                    raise csv.Error("a quote opens here, and takes in the lines below")
                if len(cells) >= named and not "".join(cells[width:]).strip():
                    yield line, (cells + [""] * width)[:width] if len(cells) != width else cells
                    if report and any(cells[at].strip() for at in unnamed if at < len(cells)):
                        self._decoding.note("a column without a name is not an input")
                elif report:
                    self.leave_out(line, f"it has {len(cells)} cell(s), not {named}")
        except csv.Error as error:
            at = ended + 1 if "limit" in str(error) else line
            raise InputError(f"{self.file}:{at}: {error}", "Close or remove that quote.") from None

    def _is_header(self, cells: list[str]) -> bool:
        at = self.positions[self.label]
        return len(cells) > at and cells[at].casefold() == self.label and list(map(key_of, cells)) == self._keys

    def _find_header(self, label: str | None) -> tuple[int, str, list[str], str]:
        """The first line that has the label's column and another. Titles and comments may come before it."""
        with self._open() as text:
            lines = [line[: csv.field_size_limit()] for line in islice(text, HEADER_WITHIN)]
        widest: list[str] = []
        for number, line in enumerate(lines, 1):
            for separator in SEPARATORS:
                names = [
                    tidy(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                ]
                names[:1] = [name.removeprefix("# ") for name in names[:1]]  # as numpy.savetxt writes a header
                keys = [key_of(name) for name in names if name]
                found = [key for key in ([key_of(label)] if label else USUAL_LABELS) if key in keys]
                if len(keys) > 1 and (found := [key for key in found if key != "y" or label or "x" not in keys]):
                    return number, separator, names, found[0]
                widest = max(widest, [name for name in names if name], key=len)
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
