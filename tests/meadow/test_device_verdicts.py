"""Seeded trials of the fleet's decision where each device sends a verdict, and no sums."""

import itertools
import math
from functools import cache
from statistics import NormalDist

import numpy as np
import pytest

from meadow.comparison.combined_test import POINTS, Vote, p_value
from meadow.comparison.device_side import paired_sums
from meadow.comparison.device_verdict import judge_on_device
from meadow.comparison.fleet_verdict import judge_verdicts
from meadow.comparison.scores import Version
from meadow.comparison.verdict_asking import VerdictAnswer
from meadow.comparison.verdict_evaluation import VerdictEvaluation
from meadow.protocol.measure_reply import Measured
from meadow.protocol.requests import Verdicts
from meadow.protocol.verdict_reply import read_judged
from meadow.trainer.wire import Packet
from tests.meadow.test_verdict import ACCURACY, QUANTITY, answer, metrics_of, scores_of, verdict

NEW, OLD = Version(0), Version(1)


def measured(new, old):
    """`new` and `old` say which examples each model gets right."""
    sums = [{"accuracy": [(0, float(each.sum()))]} for each in (new, old)]
    return Measured(examples=len(new), sums=sums, **paired_sums([np.ones(len(new)), new, old], len(new)))


def decide(devices, margin=0, metrics=ACCURACY):
    asked = Verdicts(pairs=[(0, 1)], margin=margin, devices=len(devices))
    return together([judge_on_device(metrics, each, asked) for each in devices], margin, metrics)


def together(judged, margin=0, metrics=ACCURACY):
    answers = {f"pi-{at}": VerdictAnswer([NEW, OLD], [(NEW, OLD)], each) for at, each in enumerate(judged)}
    evaluation = VerdictEvaluation([], metrics, answers, {}, "")
    return judge_verdicts(evaluation, dict.fromkeys(answers, NEW), dict.fromkeys(answers, OLD), margin)


def right(seed, new, old, sizes):
    """The two models err independently, which is the hardest case for a paired test."""
    drawn = np.random.default_rng(seed).random((2, sum(sizes))) < np.array([[new], [old]])
    return np.split(drawn, np.cumsum(sizes)[:-1], axis=1)


@cache
def judged_by_counts(counts, devices):
    """`counts` has how many examples neither model gets right, only the old one, only the new one, and both."""
    asked = Verdicts(pairs=[(0, 1)], margin=0, devices=devices)
    return judge_on_device(ACCURACY, measured(*np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], counts, axis=1)), asked)


def promoted(trials, new, old, sizes):
    def trial(seed):
        counts = (tuple(np.bincount([2, 1] @ each, minlength=4)) for each in right(seed, new, old, sizes))
        return together([judged_by_counts(each, len(sizes)) for each in counts]).code == "better"

    return sum(map(trial, range(trials))) / trials


def exactly(new, old, count):
    return measured(np.arange(count) < new * count, np.arange(count) < old * count)


@pytest.mark.parametrize(
    "sizes, trials",
    [
        ([333] * 3, 60),
        pytest.param([333] * 3, 2000, marks=pytest.mark.slow),
        pytest.param([800, 150, 50], 500, marks=pytest.mark.slow),
        pytest.param([10] * 300, 300, marks=pytest.mark.slow),
    ],
)
def test_a_better_model_is_promoted_and_an_equal_or_worse_one_is_not(sizes, trials):
    worse, equal, better = (promoted(trials, new, 0.8, sizes) for new in (0.77, 0.8, 0.85))
    assert worse <= 0.005 and equal <= 0.06 + 2 * math.sqrt(0.06 / trials) and better >= 0.78


def test_on_one_device_the_decision_is_that_from_its_sums():
    for seed, margin in itertools.product(range(15), (0, 0.05)):
        devices = right(seed, 0.85, 0.8, [400])
        assert decide([measured(*devices[0])], margin).code == verdict(scores_of(devices), margin).code


def test_the_p_value_is_what_counting_every_outcome_gives():
    edges = [0, 1e-4, 0.06, 0.5, 0.94, 1 - 1e-4, 1]
    chances = dict(zip([each for each in POINTS.values() if each], np.diff(edges), strict=True))
    votes, weights = [Vote("better", 400), Vote("maybe_worse", 100), Vote("better", 25)], np.array([4, 2, 1])
    outcomes = [each for each in itertools.product(chances, repeat=3) if weights @ each >= weights @ [6, -2, 6]]
    assert p_value(votes) == pytest.approx(sum(math.prod(map(chances.get, each)) for each in outcomes))


def test_on_many_devices_the_p_value_is_near_that_of_stouffer_s_test():
    votes = [Vote("maybe_better", 9)] * 2550 + [Vote("maybe_worse", 9)] * 2450
    deviation = math.sqrt(5000 * (0.88 * 2**2 + 0.1198 * 6**2 + 1e-4 * (18**2 + 36**2)))
    assert p_value(votes) == pytest.approx(NormalDist(-5000 * 18e-4, deviation).cdf(-218), abs=0.02)


def test_a_device_that_is_much_worse_off_vetoes_and_a_tiny_one_does_not():
    good = [exactly(0.9, 0.8, 2000)] * 2
    refused = decide([*good, exactly(0.5, 0.8, 100)])
    assert (refused.code, refused.candidate, refused.live) == ("worse_on_a_device", None, None)
    assert "much worse on pi-2" in refused.reason
    assert decide([*good, exactly(0.5, 0.8, 10)]).code == "better"
    assert decide([exactly(0.9, 0.8, 20)] * 299 + [exactly(0.1, 0.9, 20)]).code == "worse_on_a_device"


def test_small_devices_do_not_outvote_a_large_one_that_loses_more():
    assert decide([exactly(0.9, 0.8, 50)] * 3 + [exactly(0.78, 0.8, 5000)]).code == "not_better"
    assert decide([exactly(0.81, 0.8, 2000)] * 2 + [exactly(0.72, 0.8, 2000)]).code == "not_better"


def test_a_clear_gain_on_one_device_is_enough_if_the_others_lose_nothing():
    assert decide([exactly(0.95, 0.6, 300), *[exactly(0.8, 0.8, 300)] * 2], margin=0.01).code == "better"


def test_a_gain_below_the_margin_is_refused():
    devices = [exactly(0.82, 0.8, 2000)] * 3
    assert decide(devices, 0.02).code == "better" and "margin of 0.03" in decide(devices, 0.03).reason


def test_a_lower_error_is_better_and_the_margin_is_in_its_units():
    metrics, noise = metrics_of(QUANTITY), np.random.default_rng(0).normal(size=(2, 200))
    lower, higher = ([answer(metrics, np.zeros(200), noise * each).measured] for each in ([[1], [2]], [[2], [1]]))
    found = [decide(devices, margin, metrics).code for devices, margin in ((lower, 0.5), (lower, 1.5), (higher, 0))]
    assert found == ["better", "not_better", "not_better"]


def test_devices_with_four_examples_say_nothing_of_them():
    found = decide([exactly(1, 0, 4)] * 30)
    assert found.code == "not_better" and "too few examples on 30 devices" in found.reason


@pytest.mark.parametrize("verdicts", [[], [{"grade": "superb", "less_margin": "same"}], None])
def test_a_reply_that_does_not_fit_is_rejected(verdicts):
    assert read_judged(Packet({"measure": {"examples": 9, "verdicts": verdicts}}, {}), 1).code == "rejected"
