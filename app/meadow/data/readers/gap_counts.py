"""Counts the examples that were filled or lost, by class. Gaps are often more common in the class that matters."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from meadow.data.arrays import Array
from meadow.data.decoding import Decoding
from meadow.text import list_names

MOST_CLASSES = 20  # more different numbers than this are probably a quantity


class GapCounts:
    def __init__(self, decoding: Decoding, classes: Sequence[str] | None) -> None:
        """Targets are indices into `classes`, or plain numbers if that is empty. With None, no class is named."""
        self._decoding, self._classes = decoding, classes
        self._kept: list[Array] = []
        self._filled: list[Array] = []
        self._lost: list[Array] = []

    def lose(self, targets: Array) -> None:
        self._lost.append(targets[:: self._decoding.reading.stride if self._decoding.reading.window else 1])

    def count_rows(self, targets: Array, had_gaps: Array) -> None:
        self._kept.append(targets)
        self._filled.append(targets[had_gaps])

    def count_windows(self, targets: Array, sources: Array, ends: Array, is_end: Array, had_gaps: Array) -> None:
        """Count the kept, filled and lost windows. Windows end at `ends`, and but for the stride wherever `is_end`.

        A window is lost if its file and user have enough rows for it, but a gap or a bad row is among them.
        """
        horizon = self._decoding.reading.horizon or 0
        window = (self._decoding.reading.window or 1) + horizon
        gaps = np.concatenate([[0], np.cumsum(had_gaps)])
        self.count_rows(targets[ends], gaps[ends + 1 - horizon] > gaps[ends + 1 - window])
        could_end = np.concatenate(
            [np.zeros(window - 1, bool), sources[window - 1 :] == sources[: len(sources) - window + 1]]
        )
        self.lose(targets[could_end & ~is_end])

    def report(self) -> None:
        what = "window" if self._decoding.reading.window else "example"
        kept, filled, lost = map(np.concatenate, (self._kept, self._filled, self._lost))
        if len(filled):
            how = "carried forward" if self._decoding.reading.window else "the fleet's mean, or a slow sensor's last"
            found = f"{len(filled):,} of {len(kept):,} {what}s have a missing value{self._by_class(filled, kept)}"
            self._decoding.note(f"{found}. It is filled ({how}), unless training.missing is drop")
        if len(lost):
            found = f"{len(lost):,} of {len(kept) + len(lost):,} {what}s were lost{self._by_class(lost, kept)}"
            self._decoding.note(found)

    def _by_class(self, targets: Array, kept: Array) -> str:
        """Return the counts by class as text. Only kept rows' classes are named: a bad row's label may be junk."""
        known = np.unique(kept)
        if self._classes is None or (not self._classes and (len(known) > MOST_CLASSES or (known % 1).any())):
            return ""
        counts = Counter(targets[np.isin(targets, known)].astype(int).tolist())
        named = [f"{n:,} of class {self._classes[code] if self._classes else code}" for code, n in counts.most_common()]
        return f": {list_names(named)}" if named else ""
