"""Drops the last lines of a table that are not examples: a half-written line, or a footer with totals."""

import re
from collections import deque
from collections.abc import Callable, Iterator

from meadow.data.readers.damaged_values import TOTAL, is_piece_of
from meadow.data.readers.numbers import MISSING, plain_numbers

STATISTIC = re.compile(r"average|avg|mean|median|min|max|count|std", re.I)
FOOTER_LINES = 6
ENOUGH_ROWS = 20  # to know what a column's cells look like
VALUES_KEPT = 1000

Row = tuple[int, list[str]]


def without_ending(
    rows: Iterator[Row],
    is_open: Callable[[int], bool],
    lines: Callable[[], Iterator[tuple[int, str]]],
    leave_out: Callable[[int, str], None],
) -> Iterator[Row]:
    """Yield the rows, except for an unfinished last line and a footer.

    `is_open` says whether a line lacks its line break. `lines` reads the file's text again.
    """
    last: deque[Row] = deque()
    endings: set[str] = set()  # the last cells of the rows before the last
    count, shortest = 0, 1 << 30
    for row in rows:
        if last:
            count, shortest = count + 1, min(shortest, len(cell := last[-1][1][-1]))
            if len(endings) < VALUES_KEPT:
                endings.add(cell)
        last.append(row)
        if len(last) > FOOTER_LINES:
            yield last.popleft()
    if count and is_open(last[-1][0]) and _is_cut(last[-1][1][-1], endings, shortest, count):
        leave_out(last.pop()[0], "it is unfinished")
    while last and _is_footer(last[-1], lines, count):
        leave_out(last.pop()[0], "it is a footer")
    yield from last


def _is_cut(cell: str, others: set[str], shortest: int, rows: int) -> bool:
    """Whether a row's last cell looks cut short. A missing line break is no proof: spreadsheets omit the last one."""
    if cell in others or (cell and cell.strip().casefold() in MISSING):
        return False
    if cell and not plain_numbers([cell.replace(",", ".")]):
        return any(is_piece_of(cell, other) for other in others)
    return rows >= ENOUGH_ROWS and len(cell) < shortest


def _is_footer(row: Row, lines: Callable[[], Iterator[tuple[int, str]]], rows: int) -> bool:
    """Whether the row has a word such as `total` that no earlier line has. A class named `average` occurs earlier."""
    for cell in row[1]:
        if TOTAL.fullmatch(word := cell.strip().removesuffix(":")) or (
            rows >= ENOUGH_ROWS and STATISTIC.fullmatch(word)
        ):
            again = re.compile(rf"\b{word}\b", re.I)
            if not any(again.search(line) for number, line in lines() if number < row[0]):
                return True
    return False
