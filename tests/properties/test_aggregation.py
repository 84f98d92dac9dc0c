from fractions import Fraction
from pathlib import Path

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from meadow.aggregation.pipeline import Accumulator, Aggregation
from meadow.errors import MeadowError
from meadow.protocol.replies import Figures, Result
from meadow.rounds.metrics import average_metrics
from meadow.runs.checkpoints import Checkpoint
from meadow.settings import Strategy
from meadow.strategies.catalogue import BUILT_IN

SIZE = 4
any_weight, small_weight = st.floats(width=32, allow_nan=False, allow_infinity=False), st.floats(-100, 100, width=32)
counts = st.integers(1, 100) | st.integers(1, 2**40)
kinds = st.lists(st.sampled_from(["trainable", "statistic"]), min_size=SIZE, max_size=SIZE)


def vectors(weight):
    return st.tuples(*[weight] * SIZE)


def updates(weight, most=6):
    return st.lists(st.tuples(vectors(weight), counts), min_size=1, max_size=most)


def named(updates):
    return {
        f"device-{n}": Result(Figures.model_construct(examples=count, metrics={"loss_before": n}), np.float32(weights))
        for n, (weights, count) in enumerate(updates)
    }


def start(weights=(0,) * SIZE, kinds=("trainable",) * SIZE):
    manifest = [{"kind": kind, "shape": [1]} for kind in kinds]
    manifest.insert(1, {"kind": "frozen", "shape": [3]})  # it takes no place among the weights
    return Checkpoint(0, np.float32(weights), manifest, {})


def advance(name, results, current=None, **options):
    aggregation, current = Aggregation(Strategy(name=name, **options), Path()), current or start()
    accumulator = Accumulator(len(current.weights), aggregation.mean_only)
    for device, result in results.items():
        accumulator.add([(device, result)])
    return aggregation.advance(current, accumulator.updates())


def assert_is_the_exact_mean(got, values, counts):
    exact = sum(Fraction(value) * count for value, count in zip(values, counts, strict=True)) / sum(counts)
    # One rounding to float32, and what float64 loses where large terms cancel.
    slack = abs(exact) * 2.0**-24 + 2.0**-149 + max(map(abs, values)) * 2.0**-48
    assert abs(Fraction(float(got)) - exact) <= slack


def assert_within(got, vectors):
    assert (np.min(vectors, axis=0) <= got).all()
    assert (got <= np.max(vectors, axis=0)).all()


@given(updates(any_weight), st.just(1) | st.integers(2, 1000))
def test_fedavg_is_the_exact_weighted_mean_at_any_scale_of_the_counts(updates, scale):
    vectors, counts = zip(*updates, strict=True)
    got = advance("fedavg", named((weights, count * scale) for weights, count in updates)).weights
    for at in range(SIZE):
        assert_is_the_exact_mean(got[at], [each[at] for each in vectors], counts)
    assert_within(got, vectors)


@given(st.sampled_from(list(BUILT_IN)), updates(small_weight.filter(lambda w: w == 0 or abs(w) > 1e-3)), st.data())
def test_the_order_of_arrival_changes_no_bit(name, updates, data):
    # Terms that cancel, since a sum of ordinary ones rounds to the same float32 in any order.
    results = named([((2.0**60,) * SIZE, 1), ((-(2.0**60),) * SIZE, 1), *updates])
    shuffled = dict(data.draw(st.permutations(list(results.items()))))
    assert advance(name, shuffled).weights.tobytes() == advance(name, results).weights.tobytes()


@given(updates(small_weight, 9), st.data())
def test_a_minority_of_outliers_cannot_take_the_median_out_of_the_honest_range(honest, data):
    outliers = data.draw(updates(any_weight, 8))[: len(honest) - 1]
    everyone = outliers + honest
    got = advance("median", named(everyone)).weights
    assert_within(got, [weights for weights, _ in honest])
    assert (got == np.median([weights for weights, _ in everyone], axis=0).astype(np.float32)).all()


@given(updates(small_weight, 9), updates(any_weight, 8))
def test_a_trimmed_mean_stays_in_the_honest_range_if_beta_covers_the_outliers(honest, outliers):
    everyone = outliers[: len(honest) - 1] + honest
    cut = len(everyone) - len(honest)
    got = advance("trimmed_mean", named(everyone), beta=cut / len(everyone)).weights
    assert_within(got, [weights for weights, _ in honest])
    for at in range(SIZE):
        middle = sorted(weights[at] for weights, _ in everyone)[cut : len(everyone) - cut]
        assert_is_the_exact_mean(got[at], middle, [1] * len(middle))


@given(st.floats(0, 0.5, exclude_max=True), updates(small_weight))
@example(0.4999999999, [((1,) * SIZE, 1), ((2,) * SIZE, 1)])
def test_every_allowed_beta_leaves_something_to_average(beta, updates):
    assert_within(advance("trimmed_mean", named(updates), beta=beta).weights, [weights for weights, _ in updates])


@given(
    st.sampled_from(["fedavgm", "fedadam", "fedadagrad", "fedyogi", "qfedavg"]),
    kinds,
    vectors(small_weight),
    st.lists(updates(small_weight, 3), min_size=1, max_size=3),
)
def test_a_server_optimiser_never_moves_statistics(name, kinds, weights, rounds):
    current = start(weights, kinds)
    for each in rounds:
        current, (vectors, counts) = advance(name, named(each), current), zip(*each, strict=True)
        for at in np.flatnonzero(np.array(kinds) != "trainable"):
            assert_is_the_exact_mean(current.weights[at], [vector[at] for vector in vectors], counts)


@given(
    st.sampled_from([("fedadam", "tau"), ("fedyogi", "tau"), ("fedavgm", "server_learning_rate"), ("qfedavg", "q")]),
    st.floats(0, exclude_min=True, allow_infinity=False),
    updates(any_weight, 3),
)
@example(("fedadam", "tau"), 1e200, [((1,) * SIZE, 1)])
def test_any_allowed_argument_gives_finite_weights_or_says_that_it_diverged(argument, value, updates):
    try:
        assert np.isfinite(advance(argument[0], named(updates), **{argument[1]: value}).weights).all()
    except MeadowError as error:
        assert error.code == "diverged"


@given(st.lists(st.tuples(st.dictionaries(st.sampled_from("abc"), any_weight), counts), max_size=5))
def test_a_metric_is_the_mean_over_the_devices_that_report_it(reports):
    averages = average_metrics(reports)
    assert averages.keys() == {name for metrics, _ in reports for name in metrics}
    for name, got in averages.items():
        assert_is_the_exact_mean(got, *zip(*((m[name], n) for m, n in reports if name in m), strict=True))
