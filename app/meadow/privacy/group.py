"""Group privacy: the epsilon of several examples together, such as the windows that share one row.

A step samples a binomial number of the group, so its worst case is a mixture of Gaussians (Ganesh, 2024).
"""

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from meadow.privacy.accountant import Curve, Steps, to_epsilon
from meadow.settings import Training

TAIL = 12.0  # standard deviations, beyond which the integrand is below float64's precision
MOST_TERMS = 3e7  # beyond this, the integral takes too long, and sampling gets no credit


def examples_per_row(settings: Training) -> int:
    """Return the most examples that one row of a series is in, as an input or as a forecast's target."""
    return math.ceil(settings.window_rows / settings.stride) + bool(settings.horizon) if settings.window_rows else 1


def group_epsilon(history: Iterable[Steps], delta: float, size: int) -> float:
    curves = [steps * _one_step(rate, noise, size) for rate, noise, steps in history]
    return to_epsilon(np.sum(curves, axis=0), delta, _orders(size)) if curves else 0.0


def _orders(size: int) -> Curve:
    return 1 + np.geomspace(0.05, 128, 40) / size


@lru_cache(maxsize=4096)
def _one_step(rate: float, noise: float, size: int) -> Curve:
    """Return the larger of the two Rényi divergences between the mixture and noise alone, by the trapezoidal rule."""
    orders, spacing = _orders(size), min(noise, 1) / 2
    reach = orders[-1] * size / noise + TAIL
    if rate == 1 or 2 * reach / spacing * (size + len(orders)) > MOST_TERMS:
        return np.asarray(orders * size**2 / (2 * noise**2))
    x = np.arange(-reach, reach, spacing)
    log_density, log_ratio = -(x**2) / 2 - np.logaddexp.reduce(-(x**2) / 2), np.full(len(x), -np.inf)
    for k in range(size + 1):
        log_chance = math.log(math.comb(size, k)) + k * math.log(rate) + (size - k) * math.log1p(-rate)
        log_ratio = np.logaddexp(log_ratio, log_chance + k * x / noise - k**2 / (2 * noise**2))
    moments = [np.logaddexp.reduce(np.outer(power, log_ratio) + log_density, axis=1) for power in (orders, 1 - orders)]
    return np.asarray(np.maximum(*moments) / (orders - 1))
