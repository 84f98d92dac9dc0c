"""How often to ask the SuperLink, which has no long poll and serves under 200 requests a second."""

from typing import NamedTuple, Self

POLLS_A_SECOND = 40  # of the whole fleet
SLOWEST_POLL = 2.0


class Pace(NamedTuple):
    poll: float = 0.2
    heartbeat: float = 10.0  # Flower's least. A node is offline after two of them.

    @classmethod
    def for_fleet(cls, devices: int) -> Self:
        return cls(max(0.05, devices / POLLS_A_SECOND), min(max(10.0, devices / 5), 1800.0))


def pause(shortest: float, waited: float) -> float:
    """Backs off so that noticing an event late adds at most a twentieth to the wait for it."""
    return max(shortest, min(waited / 20, SLOWEST_POLL))
