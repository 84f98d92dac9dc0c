"""Chooses the rows that are examples in a series, and checks how far ahead in time a forecast's targets lie."""

from collections.abc import Sequence

import numpy as np

from meadow.data.arrays import Array
from meadow.data.decoding import Decoding

UNEVEN = 1.5  # times the usual time from a window's end to its target, or that much less
UNEVEN_SHARE = 0.01  # of the examples


def example_rows(spans: Sequence[tuple[int, int]], length: int, stride: int, has_target: Array) -> list[Array]:
    """Return the last row of each example of `length` rows, by span: the first with a target in every `stride` rows."""
    chosen = []
    for start, stop in spans:
        offsets = np.flatnonzero(has_target[start + length - 1 : stop])
        chosen.append(start + length - 1 + offsets[np.diff(offsets // stride, prepend=-1) > 0])
    return chosen


def warn_of_uneven_horizon(decoding: Decoding, times: Array, rows: Array) -> None:
    """Warn if the horizon, which counts rows, is often much more or less time than usual."""
    ahead = times[rows] - times[rows - (decoding.reading.horizon or 0)]
    if not len(ahead := ahead[~np.isnan(ahead)]) or (usual := np.median(ahead)) <= 0:
        return
    uneven = np.count_nonzero((ahead > UNEVEN * usual) | (ahead < usual / UNEVEN))
    if uneven > UNEVEN_SHARE * len(ahead):
        decoding.note(
            f"Warning: training.horizon counts rows, and these are unevenly spaced in time: {uneven:,} of "
            f"{len(ahead):,} targets lie much further ahead or nearer than usual. Log at a fixed rate, or lower "
            "training.max_gap, so that no example spans a missing row"
        )
