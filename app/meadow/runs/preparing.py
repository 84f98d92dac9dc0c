"""Shows how far each machine is with preparing its data."""

import time
from collections.abc import Mapping

from meadow.runs.history import Progress
from meadow.text import list_names

NOTICE_EVERY = 30.0


class Preparing:
    """Writes the live progress, and now and then a notice, since a log has no live line."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._noticed = time.monotonic()
        self.done: Mapping[str, float] = {}

    def update(self, done: Mapping[str, float]) -> None:
        if not (self.done and done):
            self._noticed = time.monotonic()
        self.done, shares = done, {name: f"{share:.0%}" for name, share in done.items()}
        if done:
            self._progress.show("Preparing data", shares)
        if time.monotonic() - self._noticed > NOTICE_EVERY:
            self._noticed = time.monotonic()
            self._progress.notice(
                f"Preparing data: {list_names([f'{name} {share}' for name, share in shares.items()])}"
            )
