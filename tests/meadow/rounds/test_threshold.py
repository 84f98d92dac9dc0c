"""Thresholds from merged histograms, against the same figures from the scores themselves."""

import numpy as np
import pytest

from meadow.protocol.closing_replies import Scores
from meadow.rounds.threshold import judged, merged, threshold_bin
from meadow.trainer.score_histogram import histogram, upper_edge


def scores_of(**parts):
    return Scores(**{name: histogram(np.asarray(values, float)) for name, values in parts.items()})


@pytest.mark.parametrize("asked", [0.001, 0.01, 0.2])
def test_merged_histograms_give_the_quantile_of_the_pooled_scores(asked):
    random = np.random.default_rng(0)
    devices = [random.lognormal(mean, 1, count) for mean, count in ((-3, 9000), (0, 500), (2, 20_000))]
    pooled = merged(scores_of(validation=each) for each in devices)
    expected = np.quantile(np.concatenate(devices), 1 - asked, method="higher")
    assert upper_edge(threshold_bin(pooled.validation, asked)) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("count, asked, expected", [(199, 0.01, 0.01), (59, 0.05, 0.05), (19, 0.01, 0.05)])
def test_new_normal_scores_are_flagged_as_often_as_asked_if_there_were_enough(count, asked, expected):
    draws = np.random.default_rng(1).exponential(size=(1500, count))
    thresholds = [upper_edge(threshold_bin(histogram(each), asked)) for each in draws]
    assert np.exp(-np.array(thresholds)).mean() == pytest.approx(expected, rel=0.1)


def test_a_threshold_is_judged_as_on_the_scores_themselves():
    random = np.random.default_rng(2)
    normal, anomalous, unlabelled = (random.lognormal(mean, 1, 700) for mean in (0, 1.5, 1))
    scores = scores_of(validation=normal[:300], normal=normal[300:], anomalous=anomalous, unlabelled=unlabelled)
    found = judged(scores, threshold_bin(scores.validation, 0.05))
    assert found["false_alarms"] == (normal[300:] > found["threshold"]).mean()
    assert found["recall"] == (anomalous > found["threshold"]).mean()
    assert found["flagged"] == (np.concatenate([normal[300:], anomalous, unlabelled]) > found["threshold"]).sum()
    assert found["auc"] == pytest.approx((anomalous[:, None] > normal[300:]).mean(), abs=1e-3)


def test_equal_scores_raise_no_alarm_and_overflowing_ones_do():
    scores = scores_of(validation=[0] * 200, normal=[0, 0], anomalous=[np.inf, np.nan, 1e-9])
    found = judged(scores, threshold_bin(scores.validation, 0.01))
    assert (found["false_alarms"], found["recall"], found["auc"]) == (0, 1, 1)


def test_without_labels_nothing_is_claimed():
    scores = scores_of(validation=[1, 2], unlabelled=[1, 3])
    found = judged(scores, threshold_bin(scores.validation, 0.01))
    assert (found["flagged"], found["false_alarms"], found["recall"], found["auc"]) == (1, None, None, None)
