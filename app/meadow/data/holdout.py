"""The rows to train on and to test on."""

from collections import defaultdict

import numpy as np

from meadow.data.arrays import Array, mapped
from meadow.data.dataset import Part
from meadow.data.decoding import Decoding
from meadow.seeds import derive_seed

STRETCHES = 10  # of a time series, each of which gives its end to the test part
WINDOWS_IN_A_STRETCH = 20

Split = tuple[list[Array], list[Array]]  # rows to train on, and rows to test on


def train_and_test(decoding: Decoding) -> dict[str, Part]:
    """The data's own parts, or else a `holdout` share of it to test on."""
    folder, share = decoding.out, decoding.reading.holdout

    def whole(part: str) -> Part:
        x, y = folder / f"x{part}.npy", folder / f"y{part}.npy"
        return Part(x, y, np.concatenate(decoding.series[part]) if decoding.series else np.arange(len(mapped(y))))

    if (folder / "x_test.npy").exists():
        return {"train": whole("_train"), "test": whole("_test")}
    everything = whole(part := "_train" if (folder / "x_train.npy").exists() else "")
    random = np.random.RandomState(derive_seed(decoding.reading.seed, "holdout"))
    users = mapped(everything.users) if decoding.users else None
    split: Split
    if share in (0, 1):
        split = ([], [everything.rows]) if share else ([everything.rows], [])
    elif window := decoding.layout.window:
        split = _of_series(decoding.series[part], mapped(everything.y), users, share, window, random)
    else:
        rows = random.permutation(everything.rows)
        owned = [rows] if users is None else by_value(rows, users[rows])
        split = [each[_held(len(each), share) :] for each in owned], [each[: _held(len(each), share)] for each in owned]
    return {
        name: Part(everything.x, everything.y, np.sort(np.concatenate([everything.rows[:0], *pieces])))
        for name, pieces in zip(("train", "test"), split, strict=True)
    }


def by_value(rows: Array, values: Array, count: int = 0) -> list[Array]:
    """The rows of each value from 0 on, in the order that they had."""
    return np.split(rows[np.argsort(values, kind="stable")], np.cumsum(np.bincount(values, minlength=count))[:-1])


def _held(examples: int, share: float) -> int:
    return min(max(1, round(examples * share)), examples - 1)


def _of_series(
    series: list[Array], y: Array, users: Array | None, share: float, window: int, random: np.random.RandomState
) -> Split:
    """No row is in both a training and a test window, since overlapping ones would flatter the model."""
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
