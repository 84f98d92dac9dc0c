"""Meadow 0.2's split into training and test data. It changes with the number of examples, so only old runs use it."""

from collections import defaultdict

import numpy as np

from meadow.data.arrays import Array, by_value, mapped
from meadow.data.dataset import Part
from meadow.data.decoding import Decoding
from meadow.seeds import derive_seed

STRETCHES = 10  # the most that a time series is cut into. The end of each is test data
WINDOWS_IN_A_STRETCH = 20

Split = tuple[list[Array], list[Array]]  # rows to train on, and rows to test on


def released_split(decoding: Decoding, part: str, everything: Part) -> tuple[Array, Array]:
    """Return the training and the test rows among `everything`."""
    random = np.random.RandomState(derive_seed(decoding.reading.seed, "holdout"))
    users, share = mapped(everything.users) if decoding.users else None, decoding.reading.holdout
    split: Split
    if window := decoding.layout.window:
        series = [ends[ends <= everything.rows[-1]] for ends in decoding.series[part]]
        split = _of_series(series, mapped(everything.y), users, share, window, random)
    else:
        rows = random.permutation(everything.rows)
        owned = [rows] if users is None else by_value(rows, users[rows])
        split = [each[_held(len(each), share) :] for each in owned], [each[: _held(len(each), share)] for each in owned]
    train, test = (np.sort(np.concatenate([everything.rows[:0], *pieces])) for pieces in split)
    return train, test


def _held(examples: int, share: float) -> int:
    return min(max(1, round(examples * share)), examples - 1)


def _of_series(
    series: list[Array], y: Array, users: Array | None, share: float, window: int, random: np.random.RandomState
) -> Split:
    """Split time series. No row is in both a training and a test window, since overlap would inflate test results."""
    train, test = [], []
    short: defaultdict[object, list[Array]] = defaultdict(list)
    for ends in filter(len, series):
        count = int(np.clip((ends[-1] - ends[0]) // (window * WINDOWS_IN_A_STRETCH), 1, min(STRETCHES, len(ends))))
        held = np.concatenate([each[len(each) - _held(len(each), share) :] for each in np.array_split(ends, count)])
        apart = ends[np.searchsorted(held, ends - window, "right") == np.searchsorted(held, ends + window)]
        if len(held) and len(apart) >= len(held):
            train.append(apart)
            test.append(held)
        else:  # a recording that is too short to cut is held out whole, or not at all
            label = y[ends[-1]].item()
            kind = None if isinstance(label, float) and label % 1 else label
            short[None if users is None else int(users[ends[0]]), kind].append(ends)
    for alike in short.values():
        for place, index in enumerate(random.permutation(len(alike))):
            (test if place < _held(len(alike), share) else train).append(alike[index])
    return train, test
