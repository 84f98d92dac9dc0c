"""Splits a time series into blocks of training and test rows. A window is used only if all its rows are on one side."""

from collections.abc import Sequence

import numpy as np

from meadow.data.arrays import Array, by_value
from meadow.data.example_keys import COPIES, uniform, window_keys
from meadow.data.example_split import Grouping
from meadow.data.sides import BOTH, TEST, TRAIN, UNKNOWN, Sides

WINDOWS_IN_A_PERIOD = 20  # each period has one block of test rows
SHORTEST_PERIOD = 100
CHANCE_MATCHES = 0.05  # for each window, the most rows that may equal an earlier row by chance
SHORTEST_COPY = 12  # rows that must match in sequence to count as a copy, if single rows often match by chance

Spans = Sequence[tuple[int, int]]


class SeriesSplit:
    def __init__(
        self, keys: Array, timed: Array | None, spans: Spans, window: int, record: Sides, recorded_window: int
    ) -> None:
        """`timed` are the rows' keys with their times, if they have any. `spans` are the unbroken series.

        The `record` holds the sides of single rows, and of windows of `recorded_window` rows.
        """
        self._keys, self._timed, self._window = keys, timed, window
        self._record, self._recorded_window = record, recorded_window
        self._spans = [(start, stop) for start, stop in spans if stop - start >= window]
        self._ends = _ends(spans, recorded_window)
        self._window_keys = window_keys(keys, self._ends, recorded_window)
        most_rows = max(len(keys), len(record) / 2)
        self._are_distinctive = _chance_of_equal_rows(keys, spans) * most_rows * window <= CHANCE_MATCHES
        self._originals = _first_copies(keys) if self._are_distinctive else _copied_stretches(keys, spans)

    def known_rows(self) -> Array:
        """Return each row's recorded side. A row is recognised by its time, by a window around it, or by its values."""
        found = self._record.of(self._window_keys)
        rows = self.rows_of(self._ends[found == TRAIN], self._ends[found == TEST], self._recorded_window)
        if self._are_distinctive:
            alone = self._record.of(self._keys)
            rows = np.where((rows == UNKNOWN) & (alone != BOTH), alone, rows)
        if self._timed is not None:
            exact = self._record.of(self._timed)
            rows = np.where((exact == TRAIN) | (exact == TEST), exact, rows)
        return rows

    def rows_of(self, train: Array, test: Array, window: int) -> Array:
        """Return each row's side, from the last rows of the windows on each side."""
        trained, tested = (covered(ends, window, len(self._keys)) for ends in (train, test))
        return (trained + 2 * tested.astype(np.int8) - 1).astype(np.int8)

    def assign(self, known: Array, ends: Array, groupings: Sequence[Grouping], share: float, seed: int) -> Array:
        """Return the side of each window that ends at `ends`, or UNKNOWN for a window with rows on both sides."""
        originals, is_free = self._originals, known == UNKNOWN
        rows = np.where(is_free, self._blocks(share, seed), known)
        rows = np.where(is_free, rows[originals], rows)
        sides = _window_sides(rows, ends, self._window)
        for grouping in groupings:
            groups = by_value(np.arange(len(ends)), grouping.members, len(grouping.needs))
            for group in sorted(np.flatnonzero(grouping.needs.any(1)), key=lambda group: len(groups[group])):
                own = groups[group]
                for side in np.flatnonzero(grouping.needs[group]).tolist():
                    wanted = max(1, round(len(own) * (share if side == TEST else 1 - share)))
                    if np.count_nonzero(sides[own] == side) < (wanted / 4 if len(groups) == 1 else 1):
                        may_change = is_free & is_free[originals]
                        moved = self._rows_to_move(ends[own], may_change | (rows == side), side, wanted)
                        rows[np.isin(originals, originals[moved]) & may_change] = side
                        sides = _window_sides(rows, ends, self._window)
                    # Pin one window, so that no later group can take this group's last window on this side.
                    for end in ends[own][sides[own] == side][:: 1 if side == TRAIN else -1][:1]:
                        is_free[originals[end - self._window + 1 : end + 1]] = False
        return sides

    def remember(self, train: Array, test: Array) -> None:
        """Record the rows of the windows that end at `train` and `test`."""
        rows = self.rows_of(train, test, self._window)
        of_rows = [self._keys] if self._timed is None else [self._keys, self._timed]
        keys = np.concatenate([*of_rows, self._window_keys])
        sides = np.concatenate([*[rows] * len(of_rows), _window_sides(rows, self._ends, self._recorded_window)])
        self._record.record(keys[sides != UNKNOWN], sides[sides != UNKNOWN])

    def _blocks(self, share: float, seed: int) -> Array:
        """Return each row's default side. Blocks depend only on a series' first rows, so appending rows moves none."""
        window, rows = self._window, np.zeros(len(self._keys), np.int8)
        period = max(WINDOWS_IN_A_PERIOD * window, SHORTEST_PERIOD)
        held = max(1, round(share * (period - 2 * (window - 1)))) + window - 1
        firsts = window_keys(self._keys, np.array([start + window - 1 for start, _ in self._spans]), window)
        for (start, stop), key in zip(self._spans, firsts, strict=True):
            draws = uniform(np.arange((stop - start) // period + 3, dtype=np.uint64) + key, seed)
            number, place = np.divmod(np.arange(stop - start) + int(draws[0] * period), period)
            place -= (draws[1:] * (period - held)).astype(int)[number]
            rows[start:stop] = (place >= 0) & (place < held)
            rows[start : min(stop, start + 2 * window)] = rows[start + window - 1]  # a short recording stays whole
        return rows

    def _rows_to_move(self, ends: Array, may_change: Array, side: int, wanted: int) -> Array:
        """Return which rows to move: the group's first windows to train on, or later ones to test on."""
        possible = ends[_window_sides(may_change.astype(np.int8), ends, self._window) == 1]
        if side == TEST and (spare := len(possible) - wanted) >= 4 * self._window:  # a series' end is often special
            start = int(uniform(self._keys[possible[:1]], 0)[0] * spare)
            return covered(possible[start : start + wanted], self._window, len(self._keys))
        if side == TEST:
            return covered(possible[-wanted:], self._window, len(self._keys))
        leaving_room = possible[possible <= ends[-1] - self._window]
        return covered((leaving_room if len(leaving_room) else possible)[:wanted], self._window, len(self._keys))


def _ends(spans: Spans, window: int) -> Array:
    return np.concatenate([np.arange(start + window - 1, stop) for start, stop in spans])


def _first_copies(keys: Array) -> Array:
    """Return, for each key, the index of its first occurrence."""
    _, first, copies = np.unique(keys, return_index=True, return_inverse=True)
    places: Array = first[copies]
    return places


def _copied_stretches(keys: Array, spans: Spans) -> Array:
    """Return the index of each row's first copy, where two files overlap.

    A very common stretch, such as an idle sensor's, does not count as a copy.
    """
    originals, ends = np.arange(len(keys)), _ends(spans, SHORTEST_COPY)
    firsts = _first_copies(window_keys(keys, ends, SHORTEST_COPY))
    is_copy = (ends - ends[firsts] >= SHORTEST_COPY) & (np.bincount(firsts)[firsts] <= COPIES)
    for back in range(SHORTEST_COPY):
        originals[ends[is_copy] - back] = ends[firsts[is_copy]] - back
    while (originals[originals] != originals).any():
        originals = originals[originals]
    return originals


def _chance_of_equal_rows(keys: Array, spans: Spans) -> float:
    """Estimate the chance that two rows are equal by coincidence, which must not cut up the blocks.

    A sensor with few values often repeats a row. Only rows of one series are compared, since others may be copies.
    """
    repeats = sum(stop - start - len(np.unique(keys[start:stop])) for start, stop in spans)
    return repeats / sum((stop - start) ** 2 / 2 for start, stop in spans)


def covered(ends: Array, window: int, rows: int) -> Array:
    """Return whether each row lies in one of the windows."""
    changes = np.zeros(rows + 1, np.int32)
    changes[ends + 1 - window] += 1
    changes[ends + 1] -= 1
    covered: Array = np.cumsum(changes[:-1]) > 0
    return covered


def _window_sides(rows: Array, ends: Array, window: int) -> Array:
    sides = np.full(len(ends), UNKNOWN, np.int8)
    for side in (TRAIN, TEST):
        counts = np.concatenate([[0], np.cumsum(rows == side)])
        sides[counts[ends + 1] - counts[ends + 1 - window] == window] = side
    return sides
