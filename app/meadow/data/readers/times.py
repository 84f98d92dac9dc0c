"""A table's time column, as seconds or in the column's own unit."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from meadow.data.arrays import Array

CLOCK_NAME = re.compile(
    r"((unix|epoch|utc|sys|system|device|log)[ _-]?)?(ts|time|timestamp|datetime|date|epoch|millis|micros|uptime)"
    r"([ _-]?(\(?[mun]?s\)?|sec|seconds|utc|stamp))?"
)
TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)?", re.I)
DAY_FIRST = ("%d %m %Y", "%d %m %y")
MONTH_FIRST = ("%m %d %Y", "%m %d %y")
DATE_FORMATS = ("%Y %m %d", *DAY_FIRST, *MONTH_FIRST, "%d %b %Y", "%d %b %y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
UNIX_TIME = (1e9, 2.2e9)  # the years 2001 to 2039, in seconds


def date_part(cell: str) -> str:
    """Return the date before any time of day, with spaces between its fields."""
    found = TIME_OF_DAY.search(cell)
    return " ".join(re.split(r"[-/., ]+", cell[: found.start()].removesuffix("T") if found else cell)).strip()


def date_formats(dates: Collection[str]) -> list[str]:
    """Return the formats that read most of the dates. The one that keeps them closest together comes first."""
    readings = {form: np.array([_day(date, form) for date in dates]) for form in DATE_FORMATS}
    readable = {form: days[~np.isnan(days)] for form, days in readings.items()}
    most = max(map(len, readable.values()))
    return sorted((form for form in readable if len(readable[form]) == most > 0), key=lambda f: np.ptp(readable[f]))


def units_in_a_second(values: Sequence[float]) -> float | None:
    """Return None unless the numbers look like Unix times."""
    middle = np.median(values)
    return next((unit for unit in (1, 1e3, 1e6, 1e9) if UNIX_TIME[0] <= middle / unit < UNIX_TIME[1]), None)


@dataclass(frozen=True)
class Clock:
    keys: tuple[str, ...] = ()  # a column, or one for the date and one for the time of day
    date_format: str = DATE_FORMATS[0]
    unit: float | None = None  # what a column of numbers is divided by. None for dates

    def seconds(self, cells: Sequence[str]) -> Array:
        """Read dates and times of day. A cell that holds neither becomes NaN."""
        return np.array([self._seconds(cell.strip()) for cell in cells])

    def _seconds(self, cell: str) -> float:
        with suppress(ValueError):
            moment = datetime.fromisoformat(cell)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        found, date = TIME_OF_DAY.search(cell), date_part(cell)
        day = _day(date, self.date_format) if date or not found else 0
        if not found:
            return day
        hour = int(found[1]) % 12 + 12 * (found[4].lower() == "pm") if found[4] else int(found[1])
        return day + 3600 * hour + 60 * int(found[2]) + float((found[3] or "0").replace(",", "."))


@lru_cache(maxsize=1 << 12)
def _day(date: str, form: str) -> float:
    try:
        return datetime.strptime(date, form).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return np.nan
