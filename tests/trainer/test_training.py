import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from meadow.trainer.tensorflow.steps import Traced

NOISY = """
class Jitter(L.Layer):
    def call(self, x, training=None):
        return x + tf.random.normal(tf.shape(x)) * 0.1 if training else x

def build_model():
    return tf.keras.Sequential([
        tf.keras.Input((12, 12, 1)), L.Reshape((12, 12)), Jitter(), L.GaussianNoise(0.1), L.LSTM(4, dropout=0.3),
        L.BatchNormalization(), L.Dropout(0.5), L.Dense(3),
    ])
"""


def test_the_model_is_traced_and_the_data_opened_once_whatever_the_schedule(bench, bars, caplog):
    caplog.set_level("DEBUG", "meadow.trainer")
    bench = bench(learning_rate=0.01)
    weights, data = bench.initialise(), bench.store(*bars)
    for number, batch_size in enumerate([16, 7, 150, 1000]):
        weights = bench.train(weights, data, batch_size=batch_size, learning_rate=0.1**number).blobs["weights"]
        state = bench.evaluate(weights, data, batch_size=batch_size)["trainer"]
    assert [text for logger, _, text in caplog.record_tuples if logger.startswith("meadow.trainer")] == [
        "loaded the examples of " + data["rows"],
        "traced the train step, 1 time(s) so far",
        "traced the evaluate step, 1 time(s) so far",
    ]
    assert bench.service._learner.traces == {"train": 1, "evaluate": 1}
    assert state.keys() == {"pid", "tensorflow"}


@pytest.mark.parametrize("optimizer", ["adam", "adagrad", "nadam"])
@pytest.mark.slow
def test_a_round_does_not_depend_on_the_rounds_before_it(bench, bars, optimizer):
    warm, cold = (bench(source=NOISY, optimizer={"name": optimizer}) for _ in range(2))
    weights = warm.initialise()
    cold.initialise(seed=5)
    warm.train(weights, warm.store(*bars), seed=3)
    after_another = warm.train(weights, warm.store(*bars), seed=9).blobs["weights"]
    assert after_another == cold.train(weights, cold.store(*bars), seed=9).blobs["weights"]


def test_the_loss_is_a_mean_over_examples_although_the_last_batch_is_short(bench, bars):
    bench = bench("logistic")
    (x, y), weights = bars, bench.initialise()
    loss = bench.evaluate(weights, bench.store(x, y), batch_size=149)["metrics"]["loss"]
    predicted = bench.model(x[..., None].astype("float32") / 255).numpy()
    assert loss == pytest.approx(-np.log(predicted[np.arange(150), y]).mean(), rel=1e-5)


def test_xla_trains_when_asked_for(bench, bars):
    bench = bench("logistic", xla=True, learning_rate=0.01)
    data = bench.store(*bars)
    weights = bench.train(bench.initialise(), data, epochs=4).blobs["weights"]
    assert bench.evaluate(weights, data)["metrics"]["accuracy"] > 0.95
    assert bench.service._learner._steps.train(0).function.function_def.attr["_XlaMustCompile"].b


def test_xla_is_off_otherwise(bench, bars):
    bench = bench("logistic")
    bench.train(bench.initialise(), bench.store(*bars))
    assert "_XlaMustCompile" not in str(bench.service._learner._steps.train(0).function.graph.as_graph_def())
    assert "_XlaMustCompile" not in bench.service._learner._steps.train(0).function.function_def.attr


def test_a_slow_first_step_uses_up_the_budget_only_of_a_warm_model(bench, bars, monkeypatch):
    bench = bench("logistic")
    weights, data = bench.initialise(), bench.store(*bars)
    clock, call = SimpleNamespace(now=0, steps=None), Traced.__call__

    def timed(step, *arrays):
        clock.now += next(clock.steps) if len(arrays) == 2 else 0  # a batch
        return call(step, *arrays)

    monkeypatch.setattr(Traced, "__call__", timed)
    monkeypatch.setattr("meadow.trainer.budget.time", SimpleNamespace(monotonic=lambda: clock.now))
    for steps_taken in (4, 1):
        clock.steps = itertools.chain([60], itertools.repeat(1))
        header = bench.train(weights, data, epochs=1, batch_size=15, time_budget=3).header
        assert header["done"] == pytest.approx(steps_taken / 10)
