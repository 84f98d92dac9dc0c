"""Who is told how long work is going."""

from typing import Protocol


class Watcher(Protocol):
    def say(self, host: str, text: str) -> None: ...

    def advance(self, host: str, what: str, done: int, total: int) -> None:
        """Of bytes. `done == total` ends it."""
