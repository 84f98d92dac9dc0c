"""The time that a device may train for in one round."""

import time
from typing import Any, Iterable, Iterator, Optional

from meadow.trainer.limits import limit_reached


class Budget:
    def __init__(self, seconds: Optional[float], warm: bool) -> None:
        """Start the clock now if the step is `warm`, and otherwise after the first batch.

        A step's first call is slow, since it optimises the graph and starts the GPU's libraries.
        """
        self._seconds = seconds or float("inf")
        self.is_limited = bool(seconds)
        self._started = time.monotonic() if warm else None
        self.stopped_by: Optional[str] = None  # the code of a limit of the device's that has been reached

    def is_spent(self) -> bool:
        now = time.monotonic()
        if self._started is None:
            self._started = now
        self.stopped_by = limit_reached()
        return bool(self.stopped_by) or now - self._started >= self._seconds

    def allows(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Yield batches until the time is spent, and always at least one."""
        for batch in batches:
            yield batch
            if self.is_spent():
                return
