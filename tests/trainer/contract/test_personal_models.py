"""A device tunes the shared model, and keeps the result only if it is better."""

import json

import numpy as np
import pytest

from meadow.trainer.personal_choice import Scores, reason_to_keep_shared

ROWS = {"input_shape": [6], "eight_bit_images": False, "divide_by": 1}
QUANTITY = dict(ROWS, classes=[], output_shape=[1])
BODY = "dense(6, 24, frozen=True), norm(24), dense(24, 24), relu(), dropout(0.1), "


def blobs(classes, count, drift=0, seed=0):
    """Each class lies along an axis of its own. With `drift`, a device's class 0 lies towards the fleet's class 1."""
    y = np.resize(classes, count)
    x = 3 * np.eye(6)[y] + 0.5 * np.random.RandomState(seed).randn(count, 6)
    x[y == 0] += drift * np.array([-2, 2, 0, 0, 0, 3])
    return x.astype("float32"), y


def personalize(bench, weights, data, **settings):
    settings = dict({"epochs": 1, "batch_size": 16, "learning_rate": None, "seed": 1, "time_limit": 600}, **settings)
    reply = bench.ask("personalize", definition=bench.definition, weights=weights, data=data, **settings)
    json.dumps(reply.header, allow_nan=False)
    return reply.header, reply.blobs["weights"]


def accuracy(bench, weights, data):
    return bench.evaluate(weights, bench.store(*data))["metrics"]["accuracy"]


@pytest.fixture(autouse=True)
def fewer_steps(monkeypatch):
    monkeypatch.setattr("meadow.trainer.personalize.STEPS", 100)


@pytest.mark.parametrize("last", ["dense(24, 3)", pytest.param("dense(24, 3), softmax()", marks=pytest.mark.slow)])
def test_a_device_learns_its_own_data_and_keeps_a_class_that_it_lacks(job, last):
    bench = job(BODY + last, learning_rate=0.01)
    fleet = bench.store(*blobs([0, 1, 2], 300))
    shared = bench.train(bench.initialise(), fleet, epochs=4).blobs["weights"]
    next_round = bench.train(shared, fleet).blobs["weights"]
    own = bench.store(*blobs([0, 1], 200, drift=1))
    result, tuned = personalize(bench, shared, own)
    assert (result["chosen"], result["reason"], result["validation"]["examples"]) == ("personal", None, 40)
    assert result["tuning"] == {"method": "distilled", "examples": 200, "done": 1}
    test = blobs([0, 1], 200, drift=1, seed=1)
    assert accuracy(bench, shared, test) < 0.9 < 0.97 < accuracy(bench, tuned, test)
    assert accuracy(bench, tuned, blobs([2], 100)) > 0.95
    assert personalize(bench, shared, own)[1] == tuned
    assert bench.train(shared, fleet).blobs["weights"] == next_round


@pytest.mark.slow
def test_a_sigmoid_keeps_the_class_that_plain_tuning_forgets(job):
    bench = job(BODY + "dense(24, 1), sigmoid()", {"classes": [0, 1], "class_weights": [1, 2]}, learning_rate=0.01)
    shared = bench.train(bench.initialise(), bench.store(*blobs([0, 1], 300)), epochs=4).blobs["weights"]
    own, lacking = bench.store(*blobs([0], 200, drift=0.7)), blobs([1], 100)
    result, tuned = personalize(bench, shared, own)
    assert result["tuning"]["method"] == "distilled"
    assert accuracy(bench, bench.train(shared, own, epochs=10).blobs["weights"], lacking) < 0.5
    assert accuracy(bench, tuned, lacking) > 0.9


def test_text_which_has_no_gradient_is_distilled_on_its_real_examples(job):
    bench = job(
        "embedding(4, 4), flatten(), dense(8, 3)", {"input_shape": [2], "characters": "abc"}, learning_rate=0.05
    )
    x, y = np.array(["aa", "bb", "cc"] * 40), np.array([0, 1, 2] * 40)
    shared = bench.train(bench.initialise(), bench.store(x, y), epochs=3).blobs["weights"]
    result, tuned = personalize(bench, shared, bench.store(x[y < 2], 1 - y[y < 2]))
    assert (result["chosen"], result["tuning"]["method"]) == ("personal", "distilled")
    assert accuracy(bench, tuned, (x[:3], np.array([1, 0, 2]))) == 1


def test_one_of_several_targets_keeps_its_class_while_another_is_tuned(job):
    plain = {"one_hot": False, "target_mean": None, "target_deviation": None}
    targets = [
        dict(plain, name="size", classes=[], output_shape=[1], target_mean=0, target_deviation=2),
        dict(plain, name="kind", classes=[0, 1, 2], output_shape=[3]),
    ]
    schema, heads = dict(QUANTITY, output_shape=[2], targets=targets), "size=dense(24, 1), kind=dense(24, 3)"
    bench = job("dense(6, 24), relu()", schema, heads, learning_rate=0.01)

    def store(classes, offset):
        x, y = blobs(classes, 240)
        return bench.store(x, np.array(list(zip(x[:, 3] + offset, y)), [("size", "f4"), ("kind", "i8")]))

    shared = bench.train(bench.initialise(), store([0, 1, 2], 0), epochs=6).blobs["weights"]
    result, tuned = personalize(bench, shared, store([0, 1], 2))
    assert (result["chosen"], result["tuning"]["method"]) == ("personal", "distilled")
    assert bench.evaluate(tuned, store([0, 1], 2))["metrics"]["size_mae"] < 0.4
    assert bench.evaluate(tuned, store([2], 0))["metrics"]["kind_accuracy"] > 0.95


@pytest.fixture
def line(bench):
    """A linear model, its weights fitted to y = x[0], and a function that stores examples of y = x[0] + offset."""
    bench = bench("logistic", schema=QUANTITY, optimizer={"name": "sgd"}, learning_rate=0.05)
    bench.initialise()

    def store(count, offset):
        random = np.random.RandomState(0)
        x = random.randn(count, 6).astype("float32")
        return bench.store(x, x[:, 0] + offset + 0.1 * random.randn(count))

    return bench, np.eye(7, dtype="<f4")[0].tobytes(), store


@pytest.mark.parametrize("batch_size", [16, "full"])
def test_a_quantity_is_tuned_to_the_devices_offset(line, batch_size):
    bench, shared, store = line
    result, tuned = personalize(bench, shared, store(200, 2), batch_size=batch_size)
    assert (result["chosen"], result["tuning"]["method"]) == ("personal", "plain")
    np.testing.assert_allclose(np.frombuffer(tuned, "<f4"), [1, 0, 0, 0, 0, 0, 2], atol=0.15)


def test_a_device_like_the_fleet_keeps_the_shared_model(line):
    bench, shared, store = line
    result, tuned = personalize(bench, shared, store(200, 0))
    assert (result["chosen"], result["reason"]) == ("shared", "the tuned model was no better on validation data")
    assert tuned != shared


@pytest.mark.parametrize("count", [1, 20])
def test_too_few_examples_keep_the_shared_model(line, count):
    bench, shared, store = line
    result, _ = personalize(bench, shared, store(count, 2))
    assert result["chosen"] == "shared"
    assert "too few" in result["reason"]


def test_tuning_that_diverges_leaves_the_shared_weights(line):
    bench, shared, store = line
    result, tuned = personalize(bench, shared, store(200, 2), learning_rate=1000)
    assert (result["chosen"], result["reason"], tuned) == ("shared", "tuning diverged", shared)


@pytest.mark.parametrize("classes", [[0, 1], [0, 1, 2]])
def test_the_time_limit_stops_tuning_and_the_result_says_so(bench, classes):
    bench = bench("logistic", schema=ROWS)
    result, _ = personalize(bench, bench.initialise(), bench.store(*blobs(classes, 900)), epochs=10**5, time_limit=0.3)
    assert "the time limit stopped tuning after 0% of its steps" in result["reason"]


@pytest.mark.parametrize(
    "loss, right, is_chosen", [(2, 0.91, True), (0.1, 0.89, False), (0.95, 0.9, False), (0.5, 0.9, True)]
)
def test_accuracy_decides_and_a_tie_needs_a_clearly_lower_loss(loss, right, is_chosen):
    reason = reason_to_keep_shared(Scores({"loss": 1}, 0.9), Scores({"loss": loss}, right), 100)
    assert (reason is None) == is_chosen
