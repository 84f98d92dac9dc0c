"""The rows to train on and to test on."""

import numpy as np

from meadow.data.arrays import Array, mapped
from meadow.data.dataset import Part
from meadow.data.decoding import Decoding
from meadow.seeds import derive_seed

STRETCHES = 10  # of a time series, each of which gives its end to the test part
WINDOWS_IN_A_STRETCH = 20


def train_and_test(decoding: Decoding) -> dict[str, Part]:
    """The data's own parts, or else a `holdout` share of it to test on."""
    folder, reading = decoding.out, decoding.reading

    def whole(part: str) -> Part:
        x, y = folder / f"x{part}.npy", folder / f"y{part}.npy"
        return Part(x, y, decoding.rows[part] if part in decoding.rows else np.arange(len(mapped(y))))

    if (folder / "x_test.npy").exists():
        return {"train": whole("_train"), "test": whole("_test")}
    everything = whole("_train" if (folder / "x_train.npy").exists() else "")
    if reading.holdout == 1:
        train, test = everything.rows[:0], everything.rows
    elif reading.holdout == 0:
        train, test = everything.rows, everything.rows[:0]
    elif decoding.layout.window:
        train, test = _apart_in_time(everything.rows, reading.holdout, decoding.layout.window)
    else:
        rows = np.random.RandomState(derive_seed(reading.seed, "holdout")).permutation(everything.rows)
        owned = by_value(rows, mapped(everything.users)[rows]) if decoding.users else [rows]
        held = [_held(len(each), reading.holdout) for each in owned]
        train = np.concatenate([each[count:] for each, count in zip(owned, held, strict=True)])
        test = np.concatenate([each[:count] for each, count in zip(owned, held, strict=True)])
    return {name: Part(everything.x, everything.y, np.sort(rows)) for name, rows in (("train", train), ("test", test))}


def by_value(rows: Array, values: Array, count: int = 0) -> list[Array]:
    """The rows of each value from 0 on, in the order that they had."""
    return np.split(rows[np.argsort(values, kind="stable")], np.cumsum(np.bincount(values, minlength=count))[:-1])


def _held(examples: int, holdout: float) -> int:
    return min(max(1, round(examples * holdout)), examples - 1)


def _apart_in_time(ends: Array, holdout: float, window: int) -> tuple[Array, Array]:
    """No row is in both a training and a test window, since overlapping ones would flatter the model."""
    count = int(np.clip((ends[-1] - ends[0]) // (window * WINDOWS_IN_A_STRETCH), 1, min(STRETCHES, len(ends))))
    test = np.concatenate([each[len(each) - _held(len(each), holdout) :] for each in np.array_split(ends, count)])
    apart = np.searchsorted(test, ends - window, "right") == np.searchsorted(test, ends + window)
    return (ends[apart], test) if apart.any() else (ends, ends[:0])
