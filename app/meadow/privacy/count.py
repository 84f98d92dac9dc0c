"""A device's number of training examples, with discrete Laplace noise (Ghosh, Roughgarden and Sundararajan, 2009)."""

import math
import random
from fractions import Fraction

SHARE = 0.03  # of a run's epsilon
_system = random.SystemRandom()  # reads os.urandom


def with_noise(count: int, epsilon: float) -> int:
    """Return the count under pure epsilon-DP. It is at least the noise's scale, since it becomes a divisor."""
    noise = _geometric(Fraction(epsilon)) - _geometric(Fraction(epsilon))
    return max(count + noise, math.ceil(1 / epsilon))


def _geometric(epsilon: Fraction) -> int:
    """Draw k with a probability proportional to exp(-epsilon * k), as Canonne, Kamath and Steinke (2020) do.

    It uses only integers, since the gaps between floats can give a count away.
    """
    while not _with_chance_exp(Fraction(remainder := _system.randrange(epsilon.denominator), epsilon.denominator)):
        pass
    whole = 0
    while _with_chance_exp(Fraction(1)):
        whole += 1
    return (remainder + whole * epsilon.denominator) // epsilon.numerator


def _with_chance_exp(x: Fraction) -> bool:
    """Return True with the probability exp(-x), for x from 0 to 1."""
    k = 1
    while _system.randrange(x.denominator * k) < x.numerator:
        k += 1
    return k % 2 == 1
