"""Numbers as spreadsheets and loggers write them, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "--", "?"}
# What sensors, programs and spreadsheets write in place of a reading that failed.
FAULTS = {"err", "error", "fail", "failed", "timeout", "ovf", "inf", "-inf", "#div/0!", "#value!", "#num!", "#ref!"}
MARKS = {"point": (".", ","), "comma": (",", ".")}  # the decimal mark, and the one between thousands
LARGEST = float(np.finfo(np.float32).max)
OTHER_THOUSANDS = " '\u2019\u00a0\u202f"
PLAIN = {0x2212: "-", **{ord(sign) + 0xFEE0: sign for sign in "0123456789+-.,"}}  # from full-width forms
ACCOUNTANTS_MINUS = re.compile(r"^\((.+)\)$|^(.+)-$")
WITH_UNIT = re.compile(r"[-+(]?[$€£¥] ?-?[\d.,' ]+\)?|[-+(]?[\d.,' ]*\d\s?([%$€£¥)]|°?[a-zA-Z/]{1,4})")
DATE_OR_TIME = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d\d?, \d{4}"
    r"|\d\d?:\d\d)([T ,:.].*)?",
    re.I,
)


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{thousands}{OTHER_THOUSANDS}]\d{{3}})+"
    return re.compile(rf"[-+]?(({grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?", re.A)


PATTERNS = {style: _pattern(*marks) for style, marks in MARKS.items()}


@lru_cache(maxsize=1 << 14)
def parse(cell: str, style: str) -> float | None:
    text = ACCOUNTANTS_MINUS.sub(r"-\1\2", cell.strip().translate(PLAIN))
    if not PATTERNS[style].fullmatch(text):
        return None
    decimal, thousands = MARKS[style]
    value = float(re.sub(f"[{thousands}{OTHER_THOUSANDS}]", "", text).replace(decimal, "."))
    return value if math.fabs(value) <= LARGEST else None


def plain_numbers(cells: Iterable[str]) -> list[float] | None:
    """Parse the cells quickly if all are numbers as Python writes them. Otherwise return None."""
    try:
        values = list(map(float, cells))
    except ValueError:
        return None
    return values if sum(map(abs, values)) <= LARGEST else None
