"""The part of DP-SGD that needs no framework: its randomness, and what may leave a round."""

import math
import os
import random
from types import SimpleNamespace

import numpy as np
import pytest

from meadow.trainer.errors import Refusal
from meadow.trainer.private import entropy
from meadow.trainer.private.defaults import default_rate
from meadow.trainer.private.dp_sgd import train_privately
from meadow.trainer.private.usable import usable_rows

PLAN = {"sampling_rate": 0.25, "noise": 0, "clip": 1, "steps": 400, "divisor": 1}


def test_the_noise_is_normal():
    draws = np.zeros(400001)
    entropy.add_noise(draws, 2)
    for bound in (-4, -3, -2, -1, -0.3, 0, 0.3, 1, 2, 3, 4):
        share = (1 + math.erf(bound / math.sqrt(2))) / 2
        assert np.mean(draws < 2 * bound) == pytest.approx(share, abs=6.5 * math.sqrt(share * (1 - share) / len(draws)))
    assert len(np.unique(draws)) == len(draws)
    half = entropy.AT_ONCE // 2
    assert abs(np.corrcoef(draws[:half], draws[half : 2 * half])[0, 1]) < 0.04  # the two draws of each pair


def test_the_noises_tail_does_not_end_where_one_uniforms_bits_do(monkeypatch):
    words = iter([0] * 50 + [1, 0])  # 611 zero bits lead the uniform, and then the angle is 0
    monkeypatch.setattr(os, "urandom", lambda size: next(words).to_bytes(size, "little"))
    assert entropy.standard_normal(1)[0] == pytest.approx(math.sqrt(2 * 611 * math.log(2)))


def test_no_seed_decides_a_draw():
    def draws():
        random.seed(0)
        np.random.seed(0)
        return entropy.standard_normal(9), entropy.poisson_sample(np.arange(999), 0.5), entropy.secret_seeds(2)

    assert not any(np.array_equal(*pair) for pair in zip(draws(), draws()))


class Leaky:
    """A learner whose gradient says which of 40 examples were sampled, and which counts them in a statistic."""

    size, piece, has_own_optimizer = 40, 4, False

    def __init__(self):
        self.definition = {"schema": {"classes": []}, "optimizer": None, "learning_rate": 1}
        self.weights = self.encoder = self
        self.manifest = [{"kind": kind, "shape": [1]} for kind in ("frozen", "statistic", "trainable")]
        self.values, self.applied = np.zeros(2, "<f4"), []
        self.private_steps, self.flat = lambda: self, lambda: self.values.tobytes()
        self.start_round, self.end_round, self.blank_batch = lambda *_: None, dict, lambda: ([], [])
        self.batches = lambda examples, rows, size: [(rows, rows)]

    def set_flat(self, flat):
        self.values = np.frombuffer(flat, "<f4")

    def clipped_sum(self, x, y, clip):
        assert len(x) <= self.piece
        self.values[0] += len(x)
        return np.eye(40)[x].sum(0)

    def apply(self, gradient):
        self.values[1] += 1
        self.applied.append(gradient)


EXAMPLES = SimpleNamespace(rows=np.arange(40), y=np.zeros(40), columns=[])


def test_each_step_samples_by_poisson_and_no_statistic_leaves():
    learner = Leaky()
    assert train_privately(learner, EXAMPLES, PLAN) == {"metrics": {}}
    assert learner.values.tolist() == [0, 400]
    sampled = np.array(learner.applied)
    assert set(sampled.ravel()) == {0, 1}
    assert sampled.mean() == pytest.approx(0.25, abs=0.025)
    # Shuffling would give every batch one size, and every example the same number of turns.
    assert sampled.sum(1).std() == pytest.approx(math.sqrt(40 * 0.25 * 0.75), rel=0.25)
    assert sampled.sum(0).std() > 3


@pytest.mark.parametrize("change", [{"noise": math.nan}, {"noise": -1}, {"clip": math.inf}, {"sampling_rate": 2}])
def test_a_plan_that_makes_no_sense_is_refused(change):
    with pytest.raises(Refusal, match="not valid"):
        train_privately(Leaky(), EXAMPLES, dict(PLAN, **change))


def test_an_example_with_a_class_that_the_schema_lacks_is_left_out():
    examples = SimpleNamespace(y=np.array([b"ok", b"new", b"\xff", b"bad"]))
    assert usable_rows(examples, np.arange(4), {"classes": ["bad", "ok"]}).tolist() == [0, 3]
    examples = SimpleNamespace(y=np.array([(1, 7.0), (2.5, 8.0), (0, 9.0)], [("kind", "f4"), ("size", "f4")]))
    targets = [{"name": "kind", "classes": [0, 1]}, {"name": "size", "classes": []}]
    assert usable_rows(examples, np.arange(3), {"targets": targets}).tolist() == [0, 2]


def test_the_default_rate_never_replaces_the_users_choice():
    unset = {"model": "mlp", "schema": {}, "optimizer": None, "learning_rate": None}
    assert default_rate(unset, False, 10) == 2 * default_rate(unset, False, 40) == 0.01
    logistic = dict(unset, model="logistic", schema={"classes": [0, 1]}, optimizer={"name": "sgd"})
    assert default_rate(logistic, False, 10) == 8 * default_rate(logistic, False, 40, clip=2) == 3
    assert default_rate(dict(logistic, learning_rate=0.1), False, 10) is None
    assert default_rate(unset, True, 10) is None
    assert default_rate(dict(unset, learning_rate=0.001), False, 10) is None
    assert default_rate(dict(unset, optimizer={"name": "sgd"}), False, 10) is None
