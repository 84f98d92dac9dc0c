"""The column that says which rows are anomalies. It is optional, only judges the model, and is never an input."""

import re
from collections.abc import Iterable
from functools import lru_cache

from meadow.data.labels import truth_of
from meadow.data.options import Reading
from meadow.data.readers.anomaly_folders import UNKNOWN, named_label
from meadow.data.readers.header import key_of
from meadow.data.readers.numbers import MARKS, MISSING, parse

NORMAL, ANOMALY, UNLABELLED = 0.0, 1.0, -1.0
# Names of columns that give the answer away, the surest first.
LABEL_NAMES = (
    re.compile(r"(is[ _-]?)?(anomaly|anomalies|anomalous|abnormal|outlier)([ _-]?(label|flag))?"),
    re.compile(r"labels?|ground[ _-]?truth"),
    re.compile(r"(is[ _-]?)?(fault|faulty|failure|attack|fraud|defect|defective)([ _-]?(label|flag))?|class|target"),
)
NAME_FOR_NORMAL = re.compile(r"(is[ _-]?)?(normal|ok|good|healthy|valid|pass|passed)")
# Beside the words that also name folders.
WORDS = dict.fromkeys(("benign", "inlier"), NORMAL) | dict.fromkeys(
    ("outlier", "failure", "error", "broken", "attack", "fraud", "alarm"), ANOMALY
)


def label_like(keys: Iterable[str], reading: Reading) -> list[str]:
    """Return the columns that are named like a label, the surest first. The user's own choice of a role stands."""
    chosen = {*map(key_of, (*reading.inputs, *reading.known_inputs, *reading.ignore, reading.user_column or ""))}
    free = [key for key in keys if key not in chosen]
    return [key for pattern in LABEL_NAMES for key in free if pattern.fullmatch(key)]


def judging_label(keys: list[str], reading: Reading) -> str:
    """Return the key of a file's label column, or "" if it has none."""
    wanted = [key_of(reading.label)] if reading.label else label_like(keys, reading)
    return next((key for key in wanted if key in keys), "")


@lru_cache(maxsize=1 << 10)
def answer(cell: str) -> bool | None:
    """Return whether the cell says yes or no, in words or as 1 or 0. Return None if it says neither."""
    numbers = {parse(cell, style) for style in MARKS}
    return True if 1 in numbers else False if 0 in numbers else truth_of(cell.strip())


@lru_cache(maxsize=1 << 10)
def anomaly_label(cell: str, column: str) -> float | None:
    """Return NORMAL, ANOMALY or UNLABELLED, or None if the cell is none of them."""
    if (word := cell.strip().casefold()) in MISSING | UNKNOWN or word == "none":
        return UNLABELLED
    if (says_yes := answer(cell)) is not None:
        return ANOMALY if says_yes != bool(NAME_FOR_NORMAL.fullmatch(column)) else NORMAL
    return WORDS.get(word, named_label(word))
