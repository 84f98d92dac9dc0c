"""One bandwidth cap, shared by every transfer."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import IO

from fleet.hosts.shells import PIECE


class Throttle:
    def __init__(self, rate: int | None) -> None:
        """`rate` is in bytes per second, or None for no cap."""
        self._rate = rate
        self._free_at = 0.0
        self._lock = threading.Lock()

    def pieces(self, file: IO[bytes], sent: Callable[[int], None]) -> Iterator[bytes]:
        while piece := file.read(min(PIECE, self._rate // 10) if self._rate else PIECE):
            if self._rate:
                with self._lock:
                    now = time.monotonic()
                    due = self._free_at = max(self._free_at, now) + len(piece) / self._rate
                time.sleep(due - now)
            yield piece
            sent(len(piece))
