"""How often a node polls, retries a call, and sends a heartbeat."""

from functools import cache
from typing import NamedTuple, Self

RETRIES_A_SECOND = 200  # of the whole fleet
SLOWEST_POLL = 2.0
SHORTEST_HOLD, LONGEST_HOLD = 5.0, 50.0  # of a long poll. Proxies, nginx too, usually give up after 60 s


class Pace(NamedTuple):
    retry: float = 0.2
    heartbeat: float = 10.0  # the shortest interval that Flower allows. A node is offline after two silent ones

    @classmethod
    @cache
    def for_fleet(cls, devices: int) -> Self:
        """Slow down as the fleet grows, since its uploads can fill the server's link and delay heartbeats."""
        return cls(max(0.05, devices / RETRIES_A_SECOND), min(max(10.0, devices / 5), 1800.0))

    @property
    def hold(self) -> float:
        """Seconds for which the server holds a poll. An idle fleet of up to 1,000 polls at most 20 times a second."""
        return min(max(SHORTEST_HOLD, self.heartbeat / 4), LONGEST_HOLD)


def pause(shortest: float, waited: float) -> float:
    """Return how long to sleep before the next look. The pause adds at most a twentieth to the whole wait."""
    return max(shortest, min(waited / 20, SLOWEST_POLL))
