"""DP-SGD: what a step is, what its noise is, and what one example cannot change."""

import numpy as np
import pytest

X = np.random.RandomState(0).normal(size=(20, 6)).astype("float32")
Y = X[:, :3].argmax(1)
SGD = {"optimizer": {"name": "sgd"}, "learning_rate": 1.0, "privacy": True}


def floats(blob):
    return np.frombuffer(blob, "<f4")


def plan(**changes):
    return dict({"sampling_rate": 1, "noise": 0, "clip": 0.5, "steps": 1, "divisor": 1}, **changes)


def step_of(trainer, weights, x, y, settings=(), **changes):
    trained = trainer.train(weights, trainer.store(x, y), privacy=plan(**changes), **dict(settings))
    return floats(weights) - floats(trained.blobs["weights"])


def test_each_example_adds_at_most_the_clip_and_one_that_fails_adds_nothing(job, refused):
    trainer = job("dense(6, 3), softmax()", **SGD)
    zeros = bytes(len(trainer.initialise()))
    # At zero weights, an example's gradient is (1/3 - its one-hot label) times its inputs and a 1 for the bias.
    gradients = np.c_[X, np.ones(20)][:, :, None] * (1 / 3 - np.eye(3)[Y])[:, None]
    norms = np.sqrt(np.square(gradients).sum((1, 2)))
    assert norms.min() < 2 < norms.max()
    expected = (gradients * np.minimum(1, 2 / norms)[:, None, None]).sum(0) / 7
    found = step_of(trainer, zeros, X, Y, clip=2, divisor=7)
    np.testing.assert_allclose(np.sort(found), np.sort(expected.ravel()), atol=1e-5)  # in either framework's order

    odd_x, odd_y = np.r_[X, X[:4] * [[1], [1], [np.nan], [np.inf]]], np.r_[Y, 9, -1, 0, 0]
    np.testing.assert_allclose(step_of(trainer, zeros, odd_x, odd_y, clip=2, divisor=7), found, atol=1e-5)

    first, plain, pulled = (
        step_of(trainer, zeros, X, Y, {"mu": mu}, steps=steps, divisor=20) for steps, mu in ((1, 0), (2, 0), (2, 0.5))
    )
    np.testing.assert_allclose(pulled, plain - 0.5 * first, atol=1e-5)  # FedProx's term is not clipped or divided

    data = trainer.store(X, Y)
    assert trainer.train(zeros, data, privacy=plan()).header.keys() <= {"metrics", "seconds", "computed_on", "trainer"}
    cut_short = trainer.train(zeros, data, privacy=plan(steps=4), time_budget=1e-9).header
    assert (cut_short["done"], cut_short["metrics"]) == (0.25, {})
    with refused("training loss, which privacy withholds"):
        trainer.train(zeros, data, privacy=plan(), loss_before=True)


def test_noise_has_its_size_with_no_example_and_differs_under_one_seed(job):
    trainer = job("dense(6, 400), relu(), dense(400, 3)", **SGD)
    weights = trainer.initialise()
    first, second = (step_of(trainer, weights, X, Y, sampling_rate=1e-12, noise=3, steps=4, divisor=10) for _ in "ab")
    assert first.std() == pytest.approx(np.sqrt(4) * 3 * 0.5 / 10, rel=0.06)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1
    assert np.linalg.norm(step_of(trainer, weights, X[:1], Y[:1], clip=0.01)) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.slow
def test_an_example_that_makes_the_model_raise_is_left_out_in_silence(job):
    trainer = job("embedding(4, 2), flatten(), dense(12, 3)", **SGD)
    weights, x = trainer.initialise(), (X > 0).astype("float32")
    found = step_of(trainer, weights, np.r_[x[:1] + 99, x], np.r_[0, Y])
    assert abs(found).max() > 0.01
    np.testing.assert_allclose(found, step_of(trainer, weights, x, Y), atol=1e-5)
