"""The epsilon of DP-SGD, by Rényi differential privacy (RDP).

Mironov, Talwar and Zhang (2019) give the RDP of the Poisson-sampled Gaussian mechanism. Canonne, Kamath and Steinke
(2020, proposition 12) convert it to an epsilon and a delta. The orders and the bounds are those of Google's
dp-accounting, so that anyone can check a stated epsilon with it.
"""

import math
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Curve = NDArray[np.float64]  # a Rényi divergence for each of ORDERS

FRACTIONAL_ORDERS = np.array([tenths / 10 for tenths in range(11, 110) if tenths % 10])
WHOLE_ORDERS = np.array([*range(2, 64), 128, 256, 512, 1024])
ORDERS = np.concatenate([FRACTIONAL_ORDERS, WHOLE_ORDERS])
SERIES = np.array([*range(64), 999.0])  # the terms to add. The last shows whether the series converges quickly
ROUNDING = 1e-9  # an epsilon may differ by this much from one machine, or one order of its sums, to another
CONVERGED = 30.0  # an order is left out unless that term is so much below the sum, as a logarithm


class Steps(NamedTuple):
    """Steps of DP-SGD that share their parameters. `noise` is the standard deviation, in clipping norms."""

    sampling_rate: float
    noise: float
    steps: int


def epsilon_of(history: Iterable[Steps], delta: float) -> float:
    return to_epsilon(curve_of(history), delta)


def curve_of(history: Iterable[Steps]) -> Curve:
    return sum((steps * _one_step(rate, noise) for rate, noise, steps in history if steps), np.zeros(len(ORDERS)))


def to_epsilon(curve: Curve, delta: float, orders: Curve = ORDERS) -> float:
    return max(0.0, float(np.min(curve + _conversion(delta, orders)))) if curve.any() else 0.0


def least_epsilon(delta: float) -> float:
    """Return the epsilon that no amount of noise gets below, with these orders."""
    return max(0.0, float(np.min(_conversion(delta))))


def gaussian_curve(epsilon: float, delta: float) -> Curve:
    """Return the curve of the Gaussian mechanism, without sampling, that has this epsilon."""
    return np.asarray(ORDERS * max(0.0, float(np.max((epsilon - _conversion(delta)) / ORDERS))))


def _conversion(delta: float, orders: Curve = ORDERS) -> Curve:
    return np.asarray(np.log1p(-1 / orders) - (math.log(delta) + np.log(orders)) / (orders - 1))


@lru_cache(maxsize=4096)
def _one_step(rate: float, noise: float) -> Curve:
    if not (0 < rate <= 1 and 0 < noise < math.inf):
        raise ValueError(f"no epsilon exists for a sampling rate of {rate} and a noise of {noise}")
    if rate == 1:
        return np.asarray(ORDERS / (2 * noise**2))
    moments = np.concatenate([_log_moments_by_series(rate, noise), _log_moments_by_sum(rate, noise)])
    return np.asarray(np.maximum(moments, np.finfo(float).eps) / (ORDERS - 1))  # rounding must not make a step free


def _log_moments_by_sum(rate: float, noise: float) -> Curve:
    """At a whole order, the moment is a finite binomial sum."""
    order, k, log_binomial, starts = _binomial_terms()
    terms = log_binomial + k * math.log(rate) + (order - k) * math.log1p(-rate) + k * (k - 1) / (2 * noise**2)
    return np.asarray(np.logaddexp.reduceat(terms, starts))


def _log_moments_by_series(rate: float, noise: float) -> Curve:
    """At a fractional order, the moment is an alternating series (section 3.3). Its terms' sizes add up to more."""
    split = noise**2 * math.log(1 / rate - 1) + 0.5
    below, above = SERIES, (FRACTIONAL_ORDERS[:, None] - SERIES).round(1)

    def log_term(k: Curve, rest: Curve, distance: Curve) -> Curve:
        sampled = k * math.log(rate) + rest * math.log1p(-rate) + k * (k - 1) / (2 * noise**2)
        return sampled + _log_tail(distance / noise)

    halves = log_term(below, above, below - split), log_term(above, below, split - above)
    terms = _series_coefficients() + np.stack(halves)
    largest = terms.max(axis=(0, 2))
    moments = largest + np.log(np.exp(terms - largest[:, None]).sum(axis=(0, 2)))
    return np.where(terms[:, :, -1].max(axis=0) < moments - CONVERGED, moments, np.inf)


def _log_tail(x: Curve) -> Curve:
    """Return the log of the standard normal distribution's mass above x. Where that underflows, return a bound."""
    distinct, places = np.unique(x, return_inverse=True)
    logs = [
        math.log(math.erfc(each / math.sqrt(2)) / 2) if each < 35 else -(each**2) / 2 - math.log(each * math.tau**0.5)
        for each in distinct.tolist()
    ]
    return np.array(logs)[places].reshape(x.shape)


@cache
def _series_coefficients() -> Curve:
    lgamma = np.vectorize(math.lgamma)
    orders = FRACTIONAL_ORDERS[:, None]
    return np.asarray(lgamma(orders + 1) - lgamma(SERIES + 1) - lgamma(orders - SERIES + 1))


@cache
def _binomial_terms() -> tuple[NDArray[np.int64], NDArray[np.int64], Curve, NDArray[np.int64]]:
    """Return each term's order, index and log binomial coefficient, and where each order's terms start."""
    order = np.repeat(WHOLE_ORDERS, WHOLE_ORDERS + 1)
    k = np.concatenate([np.arange(each + 1) for each in WHOLE_ORDERS])
    log_factorial = np.array([math.lgamma(n + 1) for n in range(WHOLE_ORDERS[-1] + 1)])
    return order, k, log_factorial[order] - log_factorial[k] - log_factorial[order - k], np.flatnonzero(k == 0)
