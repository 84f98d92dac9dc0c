"""The accountant against published values and against dp-accounting."""

import math

import numpy as np
import pytest

from meadow.privacy.accountant import ORDERS, Steps, curve_of, epsilon_of
from meadow.privacy.group import group_epsilon


def event_of(history):
    import dp_accounting as dp

    sampled = ((dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise)), steps) for rate, noise, steps in history)
    return dp.ComposedDpEvent([dp.SelfComposedDpEvent(*each) for each in sampled])


def by_rdp(history, delta):
    from dp_accounting.rdp import RdpAccountant

    return RdpAccountant().compose(event_of(history)).get_epsilon(delta)


def by_pld(history, delta, interval):
    from dp_accounting.pld import PLDAccountant

    return PLDAccountant(value_discretization_interval=interval).compose(event_of(history)).get_epsilon(delta)


def random_case(seed):
    random = np.random.default_rng(seed)

    def between(low, high):
        return math.exp(random.uniform(math.log(low), math.log(high)))

    while True:
        history = [
            Steps(min(1, between(1e-3, 1.5)), between(0.5, 20), int(between(1, 1e4))) for _ in range(1 + seed % 2)
        ]
        if 0.05 < epsilon_of(history, delta := between(1e-9, 1e-3)) < 100:
            return history, delta


@pytest.mark.parametrize(
    ("steps", "delta", "expected"),
    [
        (Steps(0.0025, 1.3, 6000), 1e-5, 0.72422),  # these two are from the tests of tensorflow/privacy
        (Steps(0.001, 1.0, 30_000), 1e-7, 1.41550),
        (Steps(2048 / 60_000, 2.15, 1160), 1e-5, 2.59104),  # Tramèr and Boneh's job
    ],
)
def test_epsilon_has_the_reference_values(steps, delta, expected):
    assert epsilon_of([steps], delta) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 100), marks=pytest.mark.slow)])
def test_epsilon_is_never_below_the_pld_and_within_a_percent_of_the_rdp(seeds):
    for history, delta in map(random_case, seeds):
        ours = epsilon_of(history, delta)
        assert ours == pytest.approx(by_rdp(history, delta), rel=0.01), (history, delta)
        # A coarse grid only raises the PLD's figure, so a finer one is needed only if that figure is above ours.
        assert any(ours >= by_pld(history, delta, grid) for grid in (0.02, 1e-3, 1e-4, 1e-5)), (history, delta)


@pytest.mark.parametrize(("rate", "noise"), [(0.01, 0.6), (0.1, 1.8), (0.5, 10.0), (0.9, 1.0)])
def test_no_order_is_below_the_divergence_by_its_definition(rate, noise):
    z, orders = np.linspace(-12 * noise, 12 + 12 * noise, 2000), ORDERS[ORDERS <= 11]
    log_ratio, log_density = np.log1p(rate * np.expm1((2 * z - 1) / (2 * noise**2))), -(z**2) / (2 * noise**2)
    moments = np.logaddexp.reduce(np.outer(orders, log_ratio) + log_density, axis=1) - np.logaddexp.reduce(log_density)
    assert (curve_of([Steps(rate, noise, 1)])[ORDERS <= 11] >= moments / (orders - 1) - 1e-12).all()


def test_a_group_of_one_is_an_example_and_a_larger_group_is_never_below_the_pld():
    import dp_accounting as dp

    history = [Steps(0.1, 2.0, 50)]
    assert group_epsilon(history, 1e-5, 1) == pytest.approx(epsilon_of(history, 1e-5), rel=0.01)
    chances = [math.comb(3, k) * 0.1**k * 0.9 ** (3 - k) for k in range(4)]
    event = dp.SelfComposedDpEvent(dp.dp_event.MixtureOfGaussiansDpEvent(2.0, [0, 1, 2, 3], chances), 50)
    by_pld = dp.pld.PLDAccountant(value_discretization_interval=0.05).compose(event).get_epsilon(1e-5)
    assert by_pld <= group_epsilon(history, 1e-5, 3) < 1.15 * by_pld
