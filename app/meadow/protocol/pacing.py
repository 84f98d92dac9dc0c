"""How often a node retries a call, and sends a heartbeat."""

from functools import cache
from typing import NamedTuple, Self

RETRIES_A_SECOND = 200  # of the whole fleet
SLOWEST_POLL = 2.0


class Pace(NamedTuple):
    retry: float = 0.2
    heartbeat: float = 10.0  # the shortest interval that Flower allows. A node is offline after two silent ones

    @classmethod
    @cache
    def for_fleet(cls, devices: int) -> Self:
        """Slow down as the fleet grows, since its uploads can fill the server's link and delay heartbeats."""
        return cls(max(0.05, devices / RETRIES_A_SECOND), min(max(10.0, devices / 5), 1800.0))


def pause(shortest: float, waited: float) -> float:
    """Return how long to sleep before the next look. The pause adds at most a twentieth to the whole wait."""
    return max(shortest, min(waited / 20, SLOWEST_POLL))
