"""Tells the user once that the devices cache the frozen layers' outputs, or why some do not."""

from collections.abc import Mapping

from meadow.protocol.replies import FrontState
from meadow.runs.history import Progress
from meadow.text import list_names

MOST_NOTICES = 5  # in a run. The rounds' lines have every device's reason


class FrontNotices:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._said: set[str | None] = set()

    def give(self, fronts: Mapping[str, FrontState]) -> None:
        """Give a notice of each state that is new. `fronts` is by device."""
        for _, front in sorted(fronts.items()):
            if front.reason in self._said or len(self._said) >= MOST_NOTICES:
                continue
            self._said.add(front.reason)
            names = list_names(sorted(other for other in fronts if fronts[other].reason == front.reason))
            state = f"cached on {names}" if front.cached else f"not cached on {names}: {front.reason}. {front.hint}"
            self._progress.notice(f"The frozen layers' outputs are {state}")
