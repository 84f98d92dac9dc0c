"""Puts a log's rows in time order, cuts the log into unbroken series, and carries readings over short gaps."""

from typing import NamedTuple

import numpy as np

from meadow.data.arrays import Array
from meadow.data.options import Reading

GAP = 5  # times the usual interval between rows
SHORT_GAP = 10  # rows
IN_ORDER = 0.9  # a log is in order if this share of its steps from row to row go forward


class Arrangement(NamedTuple):
    order: Array  # the rows, series after series
    series: Array  # each ordered row's series, counted from 0
    gaps: int  # the number of gaps in time
    is_reordered: bool


def arrange(sources: Array, breaks: Array, times: Array, reading: Reading) -> Arrangement:
    """Order the rows and cut them into series.

    `sources` numbers each row's file and user. Without times, a series ends where `breaks` changes.
    """
    rows = np.arange(len(sources)) if reading.is_0_2 else np.argsort(sources, kind="stable")
    order, starts, gaps, is_reordered = [], [], 0, False
    for own in np.split(rows, np.flatnonzero(np.diff(sources[rows])) + 1):
        if np.isnan(times[own]).all():
            ordered, cuts = own, np.diff(breaks[own]) != 0
        else:
            places, cuts = _by_time(times[own], reading.max_gap)
            ordered, gaps = own[places], gaps + int(cuts.sum())
            is_reordered |= bool((ordered != own).any())
        order.append(ordered)
        starts.append(np.concatenate([[True], cuts]))
    return Arrangement(np.concatenate(order), np.cumsum(np.concatenate(starts)) - 1, gaps, is_reordered)


def _by_time(times: Array, max_gap: float | None) -> tuple[Array, Array]:
    """Return the rows' order, and for each pair of neighbours whether a series ends between them."""
    known = np.flatnonzero(~np.isnan(times))
    times = times[known[np.maximum(np.searchsorted(known, np.arange(len(times)), "right") - 1, 0)]]
    order = np.arange(len(times))
    if np.sign(np.diff(times)).sum() < 0:  # newest first
        order = order[::-1]
    steps = np.diff(times[order])
    is_in_order = np.count_nonzero(steps >= 0) >= IN_ORDER * len(steps)
    intervals = steps if is_in_order else np.diff(np.sort(times))
    usual = GAP * np.median(intervals[intervals > 0]) if (intervals > 0).any() else np.inf
    # A clock that jumps back has been reset. Sorting across that would interleave two recordings.
    recording = np.concatenate([[0], np.cumsum(is_in_order & (steps < -usual))])
    places = np.lexsort((times[order], recording))
    return order[places], (np.diff(recording[places]) != 0) | (np.diff(times[order[places]]) > (max_gap or usual))


def rows_to_carry(values: Array, series: Array, in_windows: bool) -> int:
    """Return over how many rows a reading is carried forward. Without windows, that is 0 except for a slow sensor."""
    known = np.flatnonzero(~np.isnan(values))
    spacings = np.diff(known)[np.diff(series[known]) == 0]
    usual = int(np.median(spacings)) if len(spacings) >= 4 else 1
    if in_windows:
        return max(SHORT_GAP, 2 * usual)
    return 2 * usual if usual > 1 and np.mean(np.abs(spacings - usual) <= usual // 10) >= IN_ORDER else 0


def carried_forward(values: Array, series: Array, most: int) -> Array:
    """Return the column with each missing value replaced by the last reading, if that is near and in its series."""
    places = np.arange(len(values))
    last = np.maximum.accumulate(np.where(np.isnan(values), 0, places))
    return np.where((places - last <= most) & (series[last] == series), values[last], values)


def spans_of(series: Array, is_whole: Array) -> list[tuple[int, int]]:
    """Return where each unbroken stretch of complete rows starts and stops."""
    edges = np.flatnonzero((np.diff(series) != 0) | (is_whole[1:] != is_whole[:-1])) + 1
    runs = zip([0, *edges.tolist()], [*edges.tolist(), len(series)], strict=True)
    return [(start, stop) for start, stop in runs if is_whole[start]]
