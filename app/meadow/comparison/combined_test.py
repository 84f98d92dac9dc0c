"""Whether the devices' grades together show a difference beyond chance.

This is Stouffer's weighted z test, on z values that are known only by their grade. A count of votes would need five
devices to show anything. Each grade has a known chance between equal models, so the sum has a known distribution.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from meadow.comparison.device_verdict import CLEAR_CHANCE
from meadow.comparison.paired_test import CHANCE

# Points are three times the mean z of a grade. The outer grades have no bound, so they count for more. A clear loss
# counts double, since it may be larger than another device's clear gain.
POINTS = {
    **{"clearly_better": 18, "better": 6, "maybe_better": 2, "same": 0},
    **{"maybe_worse": -2, "worse": -6, "clearly_worse": -36},
}
OPPOSITE = dict(zip(POINTS, reversed(POINTS), strict=True))
CHANCES = {"clearly_better": CLEAR_CHANCE, "better": CHANCE - CLEAR_CHANCE, "maybe_better": 0.5 - CHANCE}
HEAVIEST = 32  # weights are whole numbers up to this


class Vote(NamedTuple):
    grade: str  # a key of POINTS
    examples: int


def total(votes: Sequence[Vote]) -> int:
    return sum(weight * POINTS[vote.grade] for weight, vote in zip(_weights(votes), votes, strict=True))


def is_better(votes: Sequence[Vote]) -> bool:
    return total(votes) > 0 and p_value(votes) <= CHANCE + 1e-9


def is_worse(votes: Sequence[Vote]) -> bool:
    return is_better([Vote(OPPOSITE[grade], examples) for grade, examples in votes])


def p_value(votes: Sequence[Vote]) -> float:
    """Return the chance that equal models get at least this total. The devices' distributions are convolved by FFT."""
    weights = _weights(votes)
    reach = 2 * max(map(abs, POINTS.values())) * math.ceil(math.hypot(*weights))  # over 20 standard deviations
    transform = np.ones(reach + 1, complex)
    for weight, devices in Counter(weights).items():
        own = np.zeros(2 * reach)
        for grade, chance in CHANCES.items():
            own[[weight * POINTS[grade], weight * POINTS[OPPOSITE[grade]]]] = chance
        transform *= np.fft.rfft(own) ** devices
    chances = np.roll(np.fft.irfft(transform), reach)
    return float(chances[max(0, reach + total(votes)) :].sum())


def _weights(votes: Sequence[Vote]) -> list[int]:
    """A device's z grows with the root of its examples. With this weight, each example counts about the same."""
    most = max((vote.examples for vote in votes), default=1)
    return [max(1, round(HEAVIEST * math.sqrt(vote.examples / most))) for vote in votes]
