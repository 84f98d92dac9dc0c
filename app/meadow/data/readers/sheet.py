"""The rows of one CSV file."""

import bisect
import csv
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from meadow.data import limits
from meadow.data.decoding import Decoding
from meadow.data.readers.anomaly_labels import judging_label
from meadow.data.readers.bad_files import BadFile
from meadow.data.readers.endings import without_ending
from meadow.data.readers.header import (
    HEADER_WITHIN,
    SEPARATORS,
    SPACES,
    USUAL_LABELS,
    Header,
    find_header,
    header_naming,
    key_of,
    possible_headers,
    tidy,
    unlabelled_header,
)
from meadow.data.readers.lines import UNDECODED, Lines, wrong_encoding
from meadow.data.readers.log_files import is_surely_a_log

__all__ = ["HEADER_WITHIN", "SEPARATORS", "USUAL_LABELS", "Header", "Row", "Sheet", "key_of", "tidy"]

LINES_IN_A_CELL = 200
CELLS_AT_ONCE = 50_000
CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
TERMINAL_CODES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\x1a")  # as in a captured serial console
UNDECODED_SHARE = 0.01  # of the lines. Noise on a serial line explains no more than this

Row = tuple[int, list[str]]  # a line's number, and its cells


class Sheet:
    def __init__(self, file: Path, decoding: Decoding, inputs: Sequence[str] = ()) -> None:
        """With `inputs`, the file must have those columns and needs no label. Raises BadFile."""
        self.file = file
        self.left_out: list[int] = []  # lines, in order
        self._decoding, self._needs_label = decoding, not inputs
        self._lines = Lines(file, decoding.reading.encoding)
        header = header_naming(inputs, self._possible_headers(), self._lines) if inputs else self._header()
        self._header_line, self.separator, self.names = header
        self.labels = self._labels_in(header)
        self.label = next(iter(self.labels), "")
        self._required_key = key_of(inputs[0]) if inputs else self.label  # a cheap sign of a repeated header
        if not inputs and decoding.reading.target == "anomalies":  # a later header may lack the label
            self._required_key = next((key for key in header.keys if key != self.label and key[0].isalpha()), "")
        self._keys = [key_of(name) for name in self.names]
        self.positions = {key: position for position, key in enumerate(self._keys) if key}
        limits.require_at_most(len(self.names), limits.COLUMNS, "columns", file)
        if twice := [key for key, count in Counter(self._keys).items() if key and count > 1]:
            raise BadFile(file, f"has two columns named {twice[0]!r}", "Rename one of them.")
        self._reports = False
        self.open_line = 0  # the number of the last line, if no line break ends it

    def batches(self, report: bool = False) -> Iterator[tuple[list[Row], int]]:
        """Yield batches of rows that fit the header, with the bytes read so far. With `report`, name the other rows."""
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

    def _header(self) -> Header:
        reading, possible = self._decoding.reading, self._possible_headers()
        has_label = any(each.label(reading.label) for each in possible)
        if reading.target == "anomalies":
            if reading.inputs:
                return header_naming(reading.inputs, possible, self._lines)
            if not (reading.label and has_label):
                return unlabelled_header(possible, self._lines, may_be_empty=is_surely_a_log(self.file))
        elif reading.horizon and not has_label:  # a forecast needs no other column
            with suppress(StopIteration):
                return next(each for each in possible if each.keys == [key_of(reading.label or "")])
        return find_header(reading.label, possible, self._lines)

    def _labels_in(self, header: Header) -> list[str]:
        reading = self._decoding.reading
        if self._needs_label and reading.target == "anomalies":
            return [*filter(None, [judging_label(header.keys, reading)])]
        if not (self._needs_label and (reading.labels or reading.horizon)):
            return [*filter(None, [header.label(reading.label)])]
        for name in (names := reading.labels or (reading.label or "",)):
            if key_of(name) not in header.keys:
                columns = f"Its columns are {', '.join(filter(None, header.names[:30]))}."
                raise BadFile(self.file, f"has no column {name!r}", "Check training.label.", columns)
        return list(map(key_of, names))

    def _skip(self, line: int, reason: str) -> None:
        if self._reports:
            self.leave_out(line, reason)

    def _is_open(self, line: int) -> bool:
        return line == self.open_line

    def _body(self) -> Iterator[tuple[int, str]]:
        return islice(self._lines, self._header_line, None)

    def _readable_lines(self) -> Iterator[tuple[int, str]]:
        number = self._header_line
        for number, line in self._body():
            if flaw := self._lines.flaw(line):
                self._skip(number, flaw)
            else:
                self.open_line = 0 if line[-1] in "\r\n" else number
                is_noisy = ("\x1b" in line or "\x1a" in line) and not self._decoding.reading.is_0_2
                yield number, TERMINAL_CODES.sub("", line) if is_noisy else line
        if self._lines.is_cut:
            self._skip(number + 1, "the file is cut short or damaged from here on")

    def _rows(self) -> Iterator[Row]:
        keys, unnamed = self._keys, [at for at, key in enumerate(self._keys) if not key]
        width, named, order = len(keys), max(self.positions.values()) + 1, None
        for line, cells in self._records():
            if not (joined := "".join(cells)).strip():
                continue
            if self._required_key in joined.casefold() and (again := self._header_in(cells)):  # concatenated files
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
        """Yield each record's cells. A quoted cell may span lines, but an unclosed quote loses only its own line."""
        lines, separator = self._readable_lines(), self.separator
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
                if reader.line_num > 1 and self._joins_separate_rows(cells):
                    raise csv.Error
            except csv.Error:
                self._skip(number, "a quote opens there, and does not close")
                continue
            for _ in range(reader.line_num - 1):
                waiting.popleft()
            yield number, cells

    def _joins_separate_rows(self, cells: list[str]) -> bool:
        """Whether a record of several lines looks like separate rows that an unclosed quote has joined."""
        named = max(self.positions.values()) + 1
        return not named <= len(cells) <= len(self.names) or any(cell.count(self.separator) >= named for cell in cells)

    def _header_in(self, cells: list[str]) -> list[str] | None:
        """Return the keys, if the line is a header. A logger's new version may have moved or changed some columns."""
        if self._decoding.reading.is_0_2 or not self._required_key:
            return self._keys if list(map(key_of, cells)) == self._keys else None
        keys = [key_of(cell.lstrip("\ufeff").removeprefix("# ").strip('"')) for cell in cells]
        ending = keys[1 - len(self._keys) :]
        lacking = [key for key in self._keys if key not in ending]
        if len(keys) >= len(self._keys) and len(lacking) == 1 and keys[-len(self._keys)].endswith(lacking[0]):
            return [*lacking, *ending]  # the header may have been written straight after a cut-off line
        shared = self.positions.keys() & keys
        return keys if self._required_key in shared and 2 * len(shared) > len(self.positions) else None

    def _possible_headers(self) -> list[Header]:
        return possible_headers(self._lines, allows_spaces=not self._decoding.reading.is_0_2)
