"""Reads a table's time column, as seconds or in the column's own unit."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from meadow.data.arrays import Array
from meadow.data.readers.numbers import DATE_OR_TIME

CLOCK_NAME = re.compile(
    r"((unix|epoch|utc|sys|system|device|log|elapsed)[ _-]?)?"
    r"(t|ts|time|timestamp|datetime|date|epoch|millis|micros|seconds|secs|uptime|elapsed)"
    r"([ _-]?([(\[]?([mun]?s|sec|seconds)[)\]]?|utc|stamp))?"
)
# Timestamp formats that programs write, each with its rewriting into a form that the rest of this file reads.
SPELLINGS = [
    (re.compile(pattern, re.I), plain)
    for pattern, plain in (
        (r"(?:[a-z]{3},? )?([a-z]{3}) +(\d\d?) (\d\d:\d\d:\d\d)(?: [a-z]{3,4})? (\d{4})", r"\2 \1 \4 \3"),  # ctime
        (r"([a-z]{3}) +(\d\d?) (\d\d:\d\d:\d\d)", r"\2 \1 2000 \3"),  # syslog, which has no year
        (r"[a-z]{3}, (\d\d? [a-z]{3} \d{4} .*)", r"\1"),
        (r"(\d\d)/([a-z]{3})/(\d{4}):(.*)", r"\1 \2 \3 \4"),
        (r"(\d{4})-?(\d\d)-?(\d\d)[T_ ]?(\d\d)-?(\d\d)-?(\d\d)(\.\d+)?Z?", r"\1-\2-\3 \4:\5:\6\7"),
    )
]
TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)?", re.I)
DAY_FIRST = ("%d %m %Y", "%d %m %y")
MONTH_FIRST = ("%m %d %Y", "%m %d %y")
DATE_FORMATS = ("%Y %m %d", *DAY_FIRST, *MONTH_FIRST, "%d %b %Y", "%d %b %y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
UNIX_TIME = (1e9, 2.2e9)  # the years 2001 to 2039, in seconds


def is_time(cell: str) -> bool:
    return bool(DATE_OR_TIME.fullmatch(cell) or (not cell.isdecimal() and _respelled(cell) != cell))


def are_digits_of_dates(values: Sequence[float]) -> bool:
    """Whether all the numbers are dates written as digits, such as 20250131 or 20250131235959."""
    return all(re.fullmatch(r"20\d\d(0\d|1[012])[0-3]\d(\d{6})?", f"{value:.0f}") for value in values)


def date_part(cell: str) -> str:
    """Return the date before any time of day, with spaces between its fields."""
    cell = _respelled(cell)
    found = TIME_OF_DAY.search(cell)
    return " ".join(re.split(r"[-/., ]+", cell[: found.start()].removesuffix("T") if found else cell)).strip()


def date_formats(dates: Collection[str]) -> list[str]:
    """Return the formats that parse the most dates. The format that keeps the dates closest together comes first."""
    readings = {form: np.array([_day(date, form) for date in dates]) for form in DATE_FORMATS}
    readable = {form: days[~np.isnan(days)] for form, days in readings.items()}
    most = max(map(len, readable.values()))
    return sorted((form for form in readable if len(readable[form]) == most > 0), key=lambda f: np.ptp(readable[f]))


def units_in_a_second(values: Sequence[float]) -> float | None:
    """Return how many of the numbers' units make a second, or None unless they look like Unix times."""
    middle = np.median(values)
    return next((unit for unit in (1, 1e3, 1e6, 1e9) if UNIX_TIME[0] <= middle / unit < UNIX_TIME[1]), None)


@dataclass(frozen=True)
class Clock:
    keys: tuple[str, ...] = ()  # a column, or one for the date and one for the time of day
    date_format: str = DATE_FORMATS[0]
    unit: float | None = None  # what a column of numbers is divided by. None for dates
    digits: bool = False  # whether the column's numbers are dates written as digits

    def seconds(self, cells: Sequence[str]) -> Array:
        """Read dates and times of day. A cell that holds neither becomes NaN."""
        return np.array([self._seconds(cell.strip()) for cell in cells])

    def _seconds(self, cell: str) -> float:
        with suppress(ValueError):
            moment = datetime.fromisoformat(_respelled(cell) if cell.isdecimal() or "_" in cell else cell)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        found, date = TIME_OF_DAY.search(_respelled(cell)), date_part(cell)
        day = _day(date, self.date_format) if date or not found else 0
        if not found:
            return day
        hour = int(found[1]) % 12 + 12 * (found[4].lower() == "pm") if found[4] else int(found[1])
        return day + 3600 * hour + 60 * int(found[2]) + float((found[3] or "0").replace(",", "."))


def _respelled(cell: str) -> str:
    return next((found.expand(plain) for pattern, plain in SPELLINGS if (found := pattern.fullmatch(cell))), cell)


@lru_cache(maxsize=1 << 12)
def _day(date: str, form: str) -> float:
    try:
        return datetime.strptime(date, form).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return np.nan
