"""A device's number of training examples, with discrete Gaussian noise (Canonne, Kamath and Steinke, 2020).

Their sampler uses only integers, since the gaps between floats can give a count away.
"""

import math
import random
from fractions import Fraction

from meadow.privacy.accountant import ORDERS, Steps, gaussian_curve

SHARE = 0.01  # of a run's Rényi divergence
LEAST_NOISE, MOST_NOISE = 0.5, 1e5
_system = random.SystemRandom()  # reads os.urandom


def noise_for(epsilon: float, delta: float) -> float:
    """Return the count's standard deviation, in a run with this epsilon."""
    divergence = SHARE * gaussian_curve(epsilon, delta)[0] / ORDERS[0]
    noise = math.sqrt(0.5 / divergence) if divergence else MOST_NOISE
    return min(max(round(noise, 2), LEAST_NOISE), MOST_NOISE)


def as_steps(noise: float) -> Steps:
    """The count costs at most what one step with this noise costs, without sampling."""
    return Steps(1.0, noise, 1)


def with_noise(count: int, noise: float) -> int:
    """Return the noised count. It is at least `noise`, since it becomes a divisor."""
    return max(count + _gaussian(Fraction(noise)), math.ceil(noise))


def _gaussian(deviation: Fraction) -> int:
    scale, variance = math.floor(deviation) + 1, deviation**2
    while True:
        drawn = _geometric(scale) - _geometric(scale)  # discrete Laplace
        if _with_chance_exp((abs(drawn) - variance / scale) ** 2 / (2 * variance)):
            return drawn


def _geometric(scale: int) -> int:
    """Draw k with a probability proportional to exp(-k / scale)."""
    while not _with_chance_exp(Fraction(remainder := _system.randrange(scale), scale)):
        pass
    whole = 0
    while _with_chance_exp(Fraction(1)):
        whole += 1
    return remainder + whole * scale


def _with_chance_exp(x: Fraction) -> bool:
    """Return True with the probability exp(-x)."""
    while x > 1:
        if not _with_chance_exp(Fraction(1)):
            return False
        x -= 1
    k = 1
    while _system.randrange(x.denominator * k) < x.numerator:
        k += 1
    return k % 2 == 1
