"""A private run with nothing else set learns, and its model is right outside Meadow."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import ROOT

PRIVATE = {"privacy": {"epsilon": 3}}


def test_two_runs_with_one_seed_differ_and_the_saved_model_centres_its_own_pixels(train):
    random = np.random.default_rng(0)
    y = random.integers(2, size=600)
    x = (random.integers(20, size=(600, 8, 8)) + 40 + 55 * y[:, None, None]).astype(
        "uint8"
    )  # either side of the centre
    np.savez("shades.npz", x=x, y=y)
    runs = [train(1, model="logistic", data="shades.npz", rounds=2, seed=1, **PRIVATE) for _ in range(2)]
    first, second = (tf.keras.models.load_model(run.model) for run in runs)
    np.testing.assert_array_equal(*(np.load(run.initial)["weights"] for run in runs))
    assert not np.allclose(first.get_weights()[0], second.get_weights()[0], atol=1e-3)
    assert runs[0].result["metrics"]["accuracy"] > 0.95
    assert np.mean(np.argmax(first(x.reshape(-1, *first.input_shape[1:]) / 255), 1) == y) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("model, least", [("logistic", 0.76), ("cnn", 0.6)])
def test_the_sample_on_three_devices_learns(train, model, least):
    run = train(3, model=model, **PRIVATE)
    assert run.result["metrics"]["accuracy"] >= least
    sample = np.load(ROOT / "fleet/sample/fashion-mnist.npz")
    outputs = tf.keras.models.load_model(run.model)(sample["x_test"][..., None] / 255)
    assert np.mean(np.argmax(outputs, 1) == sample["y_test"]) >= least
