"""A round of training: what decides its result, and what it reports."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

X = np.random.RandomState(0).normal(size=(45, 6)).astype("float32")
Y = X[:, :3].argmax(1)
SGD = {"optimizer": {"name": "sgd"}, "learning_rate": 0.1}


def floats(blob):
    return np.frombuffer(blob, "<f4")


@pytest.mark.parametrize("model", ["cnn", "mlp", "logistic"])
def test_a_built_in_model_learns(bench, bars, model):
    bench = bench(model, learning_rate=0.01)
    data = bench.store(*bars)
    trained = bench.train(bench.initialise(), data, epochs=4)
    assert trained.header["examples"] == 150
    assert trained.header["computed_on"] == "CPU:0"
    assert bench.evaluate(trained.blobs["weights"], data)["metrics"]["accuracy"] > 0.95


def test_the_cnn_is_the_reference_jobs(bench):
    bench = bench(schema={"input_shape": [28, 28, 1], "classes": list(range(10))})
    assert len(floats(bench.initialise())) == 34826


def test_another_seed_drops_other_units(bench, bars):
    bench = bench()
    weights, one_example = bench.initialise(), bench.store(bars[0][:1], bars[1][:1])
    assert bench.train(weights, one_example, seed=1).blobs != bench.train(weights, one_example, seed=2).blobs


def test_the_seed_decides_the_initial_weights(bench):
    assert bench().initialise(seed=1) == bench().initialise(seed=1) != bench().initialise(seed=2)


def test_each_rounds_learning_rate_is_used(bench, bars):
    bench = bench("logistic", optimizer={"name": "sgd"}, learning_rate=0.5)
    weights, data = bench.initialise(), bench.store(*bars)
    small, large = (
        floats(bench.train(weights, data, batch_size=150, learning_rate=rate).blobs["weights"]) - floats(weights)
        for rate in (0.1, 0.3)
    )
    assert abs(small).max() > 1e-3
    np.testing.assert_allclose(large, 3 * small, atol=1e-6)


def test_scale_none_leaves_pixels_as_they_are(bench, bars):
    scaled, raw = bench("logistic"), bench("logistic", schema={"divide_by": 1})
    (x, y), weights = bars, scaled.initialise()
    raw.initialise()
    expected = scaled.evaluate(weights, scaled.store(x, y))["metrics"]
    assert raw.evaluate(weights, raw.store(x / 255, y))["metrics"] == pytest.approx(expected)
    assert raw.evaluate(weights, raw.store(x, y))["metrics"]["loss"] > 2 * expected["loss"]


def test_evaluation_stops_after_its_steps(bench, bars):
    bench = bench("logistic")
    weights, data = bench.initialise(), bench.store(*bars)
    assert [bench.evaluate(weights, data, steps=steps)["examples"] for steps in (2, 99)] == [32, 150]


@pytest.mark.parametrize(
    "classes, encode",
    [
        (["ant", "bee", "wéta"], lambda y: np.array(["ant", "bee", "wéta"])[y]),
        (["ant", "bee", "wéta"], lambda y: np.char.encode(np.array(["ant", "bee", "wéta"]), "utf-8")[y]),
        ([-5, 0, 7000], lambda y: np.array([-5, 0, 7000])[y]),
        ([0, 1, 2], lambda y: y.astype("float64")[:, None]),
        ([0, 1, 2], lambda y: np.eye(3)[y]),
    ],
)
def test_every_way_of_storing_labels_means_the_same(bench, bars, classes, encode):
    plain, other = bench("logistic"), bench("logistic", schema={"classes": classes})
    (x, y), weights = bars, plain.initialise()
    other.initialise()
    expected = plain.evaluate(weights, plain.store(x, y))["metrics"]
    assert other.evaluate(weights, other.store(x, encode(y)))["metrics"] == expected


@pytest.mark.parametrize("batch_size, budget, done", [(15, 3, 0.15), (15, 0.5, 0.05), (15, 99, 1), ("full", 3, 0.5)])
def test_a_time_budget_ends_training_after_the_step_that_uses_it_up(bench, bars, monkeypatch, batch_size, budget, done):
    bench = bench("logistic")
    weights, data = bench.initialise(), bench.store(*bars)
    job = {"epochs": 2, "batch_size": batch_size}
    whole = bench.train(weights, data, **job).blobs["weights"]
    seconds = itertools.count()  # one passes at each look
    monkeypatch.setattr("meadow.trainer.budget.time", SimpleNamespace(monotonic=lambda: next(seconds)))
    header, blobs = bench.train(weights, data, time_budget=budget, **job)
    assert (header["examples"], header["done"]) == (150, pytest.approx(done))
    assert (blobs["weights"] == whole, blobs["weights"] == weights) == (done == 1, False)


def test_a_round_depends_on_nothing_but_its_weights_and_arguments(job):
    warm, cold = (job("dense(6, 8), norm(8), dropout(0.5), dense(8, 3)") for _ in range(2))
    weights, data = warm.initialise(), warm.store(X, Y)
    cold.initialise(seed=5)
    warm.evaluate(warm.train(weights, data, seed=3).blobs["weights"], data)
    after_another, first = (each.train(weights, data, seed=9) for each in (warm, cold))
    assert (after_another.blobs, after_another.header["metrics"]) == (first.blobs, first.header["metrics"])


def descended(start, steps, mu=0, weights=1):
    """Return a linear classifier's logits on X after steps of gradient descent from the logits `start`."""
    logits = start
    for _ in range(steps):
        errors = np.exp(logits) / np.exp(logits).sum(1, keepdims=True) - np.eye(3)[Y]
        logits = logits - 0.1 * ((X @ X.T + 1) @ (errors * weights) / len(X) + mu * (logits - start))
    return logits


@pytest.mark.parametrize("last", ["", "softmax()"])
def test_sgd_fedprox_and_full_batches_follow_their_formulas(job, predict, last):
    trainer = job("dense(6, 3), " + last, **SGD)
    weights, data = trainer.initialise(), trainer.store(X, Y)
    assert trainer.built["outputs"] == ("probabilities" if last else "logits")

    def centred(weights):
        (outputs,) = predict(trainer, weights, X)
        logits = np.log(outputs) if last else outputs
        return logits - logits.mean(1, keepdims=True)

    for batch_size, mu in itertools.product([45, "full"], [0, 2]):
        trained = trainer.train(weights, data, epochs=3, batch_size=batch_size, mu=mu).blobs["weights"]
        np.testing.assert_allclose(centred(trained), descended(centred(weights), 3, mu), atol=1e-5)


def test_class_weights_apply_to_training_and_not_to_testing(job, predict):
    trainer = job("dense(6, 3)", {"class_weights": [0.5, 1, 4]}, **SGD)
    weights, data = trainer.initialise(), trainer.store(X, Y)
    (start,), by_example = predict(trainer, weights, X), np.array([0.5, 1, 4])[Y]
    losses = np.log(np.exp(start).sum(1)) - start[np.arange(45), Y]
    header, blobs = trainer.train(weights, data, batch_size="full", loss_before=True)
    assert header["metrics"]["loss"] == pytest.approx((losses * by_example).mean(), 1e-5)
    assert header["metrics"]["loss_before"] == pytest.approx(losses.mean(), 1e-5)
    expected = descended(start, 1, weights=by_example[:, None])
    np.testing.assert_allclose(predict(trainer, blobs["weights"], X)[0], expected, atol=1e-5)


def test_an_epoch_stops_after_its_steps(job):
    trainer = job("dense(6, 3)")
    assert trainer.train(trainer.initialise(), trainer.store(X, Y), steps=2).header["examples"] == 32
