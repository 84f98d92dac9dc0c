"""Finds a table's header line and its separator among the file's first lines."""

import csv
import unicodedata
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from meadow.data.readers.bad_files import BadFile
from meadow.data.readers.lines import UNDECODED, Lines, wrong_encoding
from meadow.data.readers.numbers import DATE_OR_TIME, MARKS, parse

SEPARATORS = ",;\t|"
SPACES = " "  # the separator only where a line has no other
USUAL_LABELS = ("label", "target", "class")
HEADER_WITHIN = 50  # lines
ROWS_ABOVE = 3  # a line of text below this many rows is a message in a file without a header


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def key_of(name: str) -> str:
    """Return a column's key: its name, with case and spacing normalised."""
    return tidy(name).casefold()


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]

    @property
    def keys(self) -> list[str]:
        return [key_of(name) for name in self.names if name]

    def label(self, named: str | None) -> str:
        """Return the label column's key, or "" if this line is no header. Beside an `x`, a `y` is only an axis."""
        keys = self.keys
        wanted = [key_of(named)] if named else [*USUAL_LABELS, *(() if "x" in keys else "y")]
        return next((key for key in wanted if key in keys and len(keys) > 1), "")


def possible_headers(lines: Lines, allows_spaces: bool) -> list[Header]:
    """Return each of the first lines, as read with each separator."""
    start = [line[: csv.field_size_limit()] for _, line in islice(lines, HEADER_WITHIN)]
    if lines.is_cut and not start and lines.file.suffix.lower() == ".gz":
        raise BadFile(lines.file, "is cut short or damaged", "Remove it.")
    if (lines.is_cut and not start) or any(map(UNDECODED.search, start[:1])):
        raise wrong_encoding(lines.file, lines.encoding)
    return [
        Header(number, separator, _names(line, separator))
        for number, line in enumerate(start, 1)
        for separator in ("," + SPACES if allows_spaces and not {*line} & {*SEPARATORS} else SEPARATORS)
        if not lines.flaw(line)
    ]


def header_naming(inputs: Sequence[str], possible: list[Header], lines: Lines) -> Header:
    wanted, nothing = set(map(key_of, inputs)), Header(0, "", [])
    header = max(possible, key=lambda each: len(wanted.intersection(each.keys)), default=nothing)
    if missing := [name for name in inputs if key_of(name) not in header.keys]:
        hint = f"The model needs a header line that names {', '.join(inputs[:30])}."
        raise without_header(lines, f"has no column {missing[0]!r}", hint)
    return header


def find_header(label: str | None, possible: list[Header], lines: Lines) -> Header:
    """Return the line with the most columns that names the label. Titles and comments may come before that line."""
    if fitting := [each for each in possible if each.label(label) and _is_plausible(each, possible)]:
        without_numbers = [each for each in fitting if not any(key[0].isdigit() for key in each.keys)]
        return max([fitting[0], *without_numbers], key=lambda each: len(each.keys))
    problem = f"has no column {label!r}" if label else "has no column named label, target or class"
    raise without_header(lines, problem, "Set training.label to the column to predict.", _seeming_columns(possible))


def unlabelled_header(possible: list[Header], lines: Lines, may_be_empty: bool) -> Header:
    """Return the line with the most names that has rows of its width below it. Nothing else marks it as the header."""
    fitting = [each for each in possible if each.line == 0 or _heads_rows(each, possible)]  # 0: the keys of JSON Lines
    if not fitting and may_be_empty and len({each.line for each in possible if each.keys}) == 1:
        fitting = [each for each in possible if not _has_data(each)]
    if not fitting:
        hint = "It needs a line of column names above rows of numbers. Or name the columns in training.inputs."
        raise without_header(lines, "has no header line", hint)
    return max(fitting, key=lambda each: len(each.keys))


def _heads_rows(header: Header, possible: list[Header]) -> bool:
    keys = header.keys
    is_numbered = header.line == 1 and len(keys) > 2 and keys == list(map(str, range(len(keys))))  # as pandas does
    if not keys or (_has_data(header) and not is_numbered):
        return False
    named = max(place for place, name in enumerate(header.names, 1) if name)
    rows = [
        each.line
        for each in possible
        if each.separator == header.separator
        and len(each.names) >= named
        and not any(each.names[len(header.names) :])
        and _has_data(each)
    ]
    above = sum(line < header.line for line in rows)
    below = sum(line > header.line for line in rows)
    return below > 0 and above < ROWS_ABOVE


def without_header(lines: Lines, problem: str, hint: str, quote: str = "") -> BadFile:
    """Return the error for a file with no header. It names the true cause if the file's start cannot be read."""
    start = [line for _, line in islice(lines, HEADER_WITHIN)]
    if start and not start[0].strip("\0"):
        return BadFile(lines.file, "holds only zero bytes, as after a power cut", "Remove it.")
    if any(map(UNDECODED.search, start)) or (
        start and start[0].count("\0") > len(start[0]) / 3 and "\0" * 4 not in start[0]
    ):
        return wrong_encoding(lines.file, lines.encoding)
    if len(start) == 1 and start[0][-1] not in "\r\n" and not start[0].startswith(("{", "[")):
        return BadFile(lines.file, "ends within its first line", "A table needs a header line and rows.")
    return BadFile(lines.file, problem, hint, quote)


def _names(line: str, separator: str) -> list[str]:
    plain = line.removeprefix("# ")  # as numpy.savetxt writes a header
    plain = plain.strip() if separator == SPACES else plain
    return list(map(tidy, next(csv.reader([plain], delimiter=separator, skipinitialspace=True), [])))


def _is_plausible(header: Header, possible: list[Header]) -> bool:
    """Whether the line can be a header: it is neither a sentence with the word `label` nor a row with y for yes."""
    if "y" in header.keys and _has_data(header):
        rows = [each.keys for each in possible if each.line > header.line and each.separator == header.separator]
        if any({"y", "n"} & set(keys) for keys in rows):
            return False
    below = [each for each in possible if each.line > header.line and each.separator == SPACES and each.names][:1]
    return header.separator != SPACES or any(len(each.names) == len(header.names) and _has_data(each) for each in below)


def _seeming_columns(possible: list[Header]) -> str:
    widest = max(possible, key=lambda each: len(each.keys), default=Header(1, "", []))
    below = [each for each in possible if each.line > widest.line and each.separator == widest.separator]
    is_json = widest.line == 0
    if is_json or (len(widest.keys) > 1 and not _has_data(widest) and any(map(_has_data, below[:2]))):
        return f"Its columns seem to be {', '.join(filter(None, widest.names[:30]))}."
    return "It needs a header line."


def _has_data(line: Header) -> bool:
    is_number = (parse(cell, style) is not None for cell in line.names for style in MARKS)
    return any(is_number) or any(map(DATE_OR_TIME.fullmatch, line.names))
