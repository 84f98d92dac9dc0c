"""All that the round loop needs of a transport. Devices are known by name, never by Flower's node ids."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from meadow.protocol.replies import Failure
from meadow.trainer.wire import Packet


class Presence(NamedTuple):
    known: frozenset[str]
    online: frozenset[str]
    rejoined: frozenset[str] = frozenset()  # since the last look


OFFLINE = Failure("offline", "it is offline")


class LinkBroken(Exception):
    """The transport has dropped the run, as it does when the server has slept. A new link can carry the run on."""


class Link(Protocol):
    def devices(self) -> Presence: ...

    def time_for(self, requests: int, limit: float) -> float:
        """Return how long to wait for so many answers, each of which may take `limit` seconds."""

    def send(self, requests: Mapping[str, Packet], limit: float) -> None:
        """Send the requests. One that is not answered within `limit` seconds expires."""

    def poll(self, wait: float = 0) -> Iterator[tuple[str, Packet | Failure]]:
        """Yield each answer that is whole by now, once. Wait up to `wait` seconds for the first."""

    def withdraw(self) -> None:
        """Drop every open request, so that a busy device builds no backlog and a late answer never counts."""
