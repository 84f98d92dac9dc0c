"""Seeded trials of the verdict, from the trainer's sums through a device's reply to the server's decision."""

from types import SimpleNamespace

import numpy as np
import pytest

from meadow.comparison.device_side import paired_sums
from meadow.comparison.evaluation import Evaluation
from meadow.comparison.metrics import Metrics, check_metric
from meadow.comparison.scores import Answer, Scores, Version
from meadow.comparison.verdict import judge
from meadow.data.dataset import Layout
from meadow.data.held_out import HeldOut
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.protocol.measure_reply import read_measured
from meadow.rounds.evaluate_only import EVALUATE_ONLY
from meadow.settings import Training
from meadow.trainer.batches import Encoder
from meadow.trainer.formulas import sparse
from meadow.trainer.measuring import measure
from meadow.trainer.wire import Packet

SHAPES = {"input_shape": [1], "eight_bit_images": False, "divide_by": 1, "one_hot": False}
CLASSES, QUANTITY = Schema(classes=[0, 1], output_shape=[2], **SHAPES), Schema(classes=[], output_shape=[1], **SHAPES)


def metrics_of(schema, named=None):
    model = SimpleNamespace(schema=schema, metric_names=list, settings=Training(), reading=SimpleNamespace(label=None))
    return Metrics([model], named)


def answer(metrics, y, outputs, groups=None, around=(None, None), versions=None):
    """Return a device's answer for models whose `outputs` are given."""
    schema = (CLASSES if metrics.targets[0]["classes"] else QUANTITY).model_dump()
    encoder = Encoder(schema, SimpleNamespace(of=lambda stored, _: stored), "values", (1,))
    learner = SimpleNamespace(definition={"schema": schema}, encoder=encoder, predict=lambda x: x)
    groups, terms = np.arange(len(y)) if groups is None else groups, {metrics.tested: metrics.terms[metrics.tested]}
    sums, totals = [], [np.bincount(groups)]
    for each, means in zip(outputs, around, strict=True):
        examples = SimpleNamespace(rows=np.arange(len(y)), y=y, x=each[:, None].__getitem__, columns=[], cached=None)
        found = measure(learner, examples, metrics.targets, terms, metrics.tested, 10_000, around=means)
        sums.append(found.header["sums"])
        totals.append(np.bincount(groups, np.frombuffer(found.blobs["values"])))
    reply = Packet({"measure": {"examples": len(y), "sums": sums, **paired_sums(totals, len(totals[0]))}}, {})
    return Answer(
        versions or [Version(0), Version(1)], read_measured(reply, len(outputs), {metrics.tested: metrics.formula})
    )


ACCURACY = metrics_of(CLASSES)


def scores_of(devices, groups=None):
    """Each of the `devices` has which examples the new model gets right, and which the live one does."""
    answers = (answer(ACCURACY, np.ones(len(new)), [1.0 * new, 1.0 * old], groups) for new, old in devices)
    return Scores(ACCURACY, {f"pi-{at}": each for at, each in enumerate(answers)})


def sides(scores):
    return [dict.fromkeys(scores.answers, Version(at)) for at in (0, 1)]


def verdict(scores, margin=0):
    return judge(Evaluation([], scores, {}), *sides(scores), margin)


def trial(seed, new, old, devices, examples=1000, margin=0):
    """The two models err independently, which is the hardest case for a paired test."""
    right = np.random.default_rng(seed).random((2, examples)) < np.array([[new], [old]])
    return verdict(scores_of(np.array_split(right, devices, axis=1)), margin).code


@pytest.mark.parametrize(
    "devices", [1, pytest.param(3, marks=pytest.mark.slow), pytest.param(20, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("live, better", [(0.8, 0.85), (0.7, 0.75)])
def test_of_100_equal_models_10_at_most_are_promoted_and_of_100_better_ones_80_at_least(live, better, devices):
    equal, ahead = ([trial(seed, new, live, devices) for seed in range(100)].count("better") for new in (live, better))
    assert equal <= 10 and ahead >= 80


@pytest.mark.slow
def test_no_small_device_of_300_vetoes_a_good_model_by_chance():
    assert {trial(seed, 0.85, 0.8, 300, 6000) for seed in range(20)} == {"better"}


def test_a_device_that_is_much_worse_off_vetoes_and_one_that_loses_a_little_does_not():
    def device(new, old, count):
        return np.arange(count) < new * count, np.arange(count) < old * count

    refused = verdict(scores_of([device(0.9, 0.8, 2000), device(0.5, 0.8, 100)]))
    assert (
        refused.code == "worse_on_a_device"
        and "on pi-1 its accuracy is 0.5 against the live model's 0.8" in refused.reason
    )
    assert verdict(scores_of([device(0.9, 0.8, 2000), device(0.76, 0.8, 1000)])).code == "better"
    assert verdict(scores_of([device(0.9, 0.8, 2000), device(0.5, 0.8, 10)])).code == "better"


def test_a_device_whose_error_doubles_vetoes_however_small_its_units():
    metrics, noise = metrics_of(QUANTITY), np.random.default_rng(0).normal(size=(2, 200))
    sizes = {"large": (50, 100), "small": (0.002, 0.001)}
    answers = {name: answer(metrics, np.zeros(200), noise * np.array(each)[:, None]) for name, each in sizes.items()}
    assert verdict(Scores(metrics, answers)).code == "worse_on_a_device"


@pytest.mark.parametrize("wins, losses, promoted", [(3, 0, False), (4, 0, True), (30, 19, True), (29, 19, False)])
def test_it_is_mcnemar_s_test_with_half_an_example_added_to_each_count(wins, losses, promoted):
    new, old = (np.repeat([first, not first, True], [wins, losses, 900]) for first in (True, False))
    assert ((wins - losses) / (wins + losses + 1) ** 0.5 > 1.5548) == promoted
    assert (verdict(scores_of([(new, old)])).code == "better") == promoted


def test_four_examples_decide_nothing():
    assert "too few" in verdict(scores_of([(np.ones(4), np.zeros(4))])).reason


def test_overlapping_windows_do_not_count_as_independent():
    window, rows = 20, np.concatenate([np.arange(100, 1300), np.arange(2000, 2070)])
    groups = HeldOut(SimpleNamespace(layout=Layout()), None, SimpleNamespace(length=window), rows).groups()
    assert np.bincount(groups).tolist() == [100] * 12 + [70]
    as_groups = as_examples = 0
    for seed in range(100):
        noise = np.random.default_rng(seed).normal(size=(2, 2100)).cumsum(1)
        right = noise[:, rows] - noise[:, rows - window] > -3
        as_groups += verdict(scores_of([right], groups)).code == "better"
        as_examples += verdict(scores_of([right])).code == "better"
    assert as_groups <= 10 < 20 < as_examples


@pytest.mark.parametrize("name", ["auc", "f1", "precision", "rmse", "r2"])
def test_the_interval_of_a_metric_that_is_no_mean_is_as_wide_as_it_varies(name):
    metrics, found = metrics_of(QUANTITY if name in ("rmse", "r2") else CLASSES, name), []
    for seed in range(60):
        random = np.random.default_rng(seed)
        truths = {device: 1.0 * (random.random(200) < share) for device, share in (("a", 0), ("b", 0.6))}
        data = {device: (y, 0.3 * y + 0.7 * random.random((2, 200))) for device, y in truths.items()}
        scores = Scores(metrics, {device: answer(metrics, *each) for device, each in data.items()})
        around = [sparse(scores.means(each, name)) for each in sides(scores)]
        scores.around_the_fleet = {device: answer(metrics, *each, around=around) for device, each in data.items()}
        found.append(scores.difference(*sides(scores)))
    spread = np.std([each.gain for each in found])
    assert np.mean([each.uncertainty for each in found]) == pytest.approx(1.5548 * spread, rel=0.2)


@pytest.mark.parametrize(
    "settings, known, unknown",
    [
        ({}, ["accuracy", "AUC", "RootMeanSquaredError", "speed_mae"], ["acuracy", "val_accuracy", "my_score", ""]),
        ({"label": ["a", "b c"]}, ["b c_mae", "error"], ["d_mae"]),
        ({"label": "a", "window": 3, "horizon": 1}, ["mae"], ["accuracy"]),
        ({"target": "anomalies"}, ["auc", "recall", "loss"], ["accuracy"]),
    ],
)
def test_a_metric_is_checked_before_any_run(settings, known, unknown):
    for name in (None, *known):
        check_metric(Training(**settings), name)
    for name in unknown:
        with pytest.raises(InputError, match="cannot be compared by"):
            check_metric(Training(**settings), name)


@pytest.mark.parametrize("shared, is_worse, small", [(0.5, True, []), (0.8, False, []), (0.9, False, ["zero"])])
def test_a_device_takes_its_better_personal_model_and_a_worse_shared_one_is_noted(shared, is_worse, small):
    versions, draws = [Version(0), Version(0, True), Version(1)], np.random.default_rng(0).random(400)

    def device(personal):
        outputs = [1.0 * (draws < accuracy) for accuracy in (shared, personal, 0.8)]
        return answer(ACCURACY, np.ones(400), outputs, around=[None] * 3, versions=versions)

    scores = Scores(ACCURACY, {"gains": device(0.95), "loses": device(0.7)})
    found = judge(
        Evaluation([], scores, {"zero": EVALUATE_ONLY}),
        dict.fromkeys(scores.answers, Version(0, True)),
        sides(scores)[1],
        0,
    )
    assert (found.code, found.devices, found.shared_is_worse) == ("better", ["gains", *small], is_worse)
