"""The interface through which long work reports its progress."""

from typing import Protocol


class Watcher(Protocol):
    def say(self, host: str, text: str) -> None: ...

    def advance(self, host: str, what: str, done: int, total: int) -> None:
        """Report a transfer's progress in bytes. `done == total` ends the transfer."""
