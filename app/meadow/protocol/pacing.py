"""How often to ask again, and to show that we are alive."""

from typing import NamedTuple, Self

RETRIES_A_SECOND = 200  # of the whole fleet
SLOWEST_POLL = 2.0


class Pace(NamedTuple):
    retry: float = 0.2
    heartbeat: float = 10.0  # Flower's least. A node is offline after two of them.

    @classmethod
    def for_fleet(cls, devices: int) -> Self:
        """A large fleet's uploads can fill the server's link, and hold heartbeats up."""
        return cls(max(0.05, devices / RETRIES_A_SECOND), min(max(10.0, devices / 5), 1800.0))


def pause(shortest: float, waited: float) -> float:
    """Backs off so that noticing an event late adds at most a twentieth to the wait for it."""
    return max(shortest, min(waited / 20, SLOWEST_POLL))
