"""What testing a model reports, and that the devices' reports pool to the figures of all their examples."""

import numpy as np
import pytest

X = np.random.RandomState(0).normal(size=(61, 6)).astype("float32")
THREE, LEVELS = X[:, :3].argmax(1), X[:, :2] * [1, 5] + 3
VALUES = {"classes": [], "output_shape": [2]}


def replies_of(trainer, weights, y, **settings):
    """Test on three devices. The data is sorted, so some lack a class."""
    parts = np.split(np.argsort(np.reshape(y, (len(y), -1))[:, 0], kind="mergesort"), [1, 20])
    return [trainer.evaluate(weights, trainer.store(X[rows], y[rows]), batch_size=8, **settings) for rows in parts]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def of_yes_or_no(chances, true):
    yes = chances > 0.5
    return {
        "accuracy": (yes == true).mean(),
        "loss": -np.log(np.where(true, chances, 1 - chances)).mean(),
        "precision": (yes & true).sum() / yes.sum(),
        "recall": (yes & true).sum() / true.sum(),
        "AUC": (chances[true][:, None] > chances[~true]).mean(),
    }


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, 1e-4, 0.01 * ("AUC" in name), err_msg=name)  # AUC has bins


def test_a_classifier_reports_its_loss_accuracy_and_confusion(job, predict, pooled):
    trainer = job("dense(6, 3)")
    weights = trainer.initialise()
    (logits,), replies = predict(trainer, weights, X), replies_of(trainer, weights, THREE, confusion=True)
    loss, said = -np.log(softmax(logits)[np.arange(61), THREE]).mean(), logits.argmax(1)
    assert_close(pooled(trainer, weights, replies), {"loss": loss, "accuracy": (said == THREE).mean()})
    matrix = np.zeros((3, 3), int)
    for true, predicted, count in (cell for reply in replies for cell in reply["confusion"]):
        matrix[true, predicted] += count
    assert matrix.ravel().tolist() == np.bincount(3 * THREE + said, minlength=9).tolist()
    assert [(reply["examples"], reply["baseline"]) for reply in replies] == [(1, None), (19, None), (41, None)]


@pytest.mark.parametrize("layers", ["dense(6, 1)", "dense(6, 1), sigmoid()", "dense(6, 2)", "dense(6, 2), softmax()"])
def test_the_metrics_of_two_classes_pool_exactly(job, predict, pooled, layers):
    trainer = job(layers, {"classes": ["no", "yes"]}, metrics=["accuracy", "precision", "recall", "AUC"])
    weights, true = trainer.initialise(), X[:, 0] > 0
    (outputs,) = predict(trainer, weights, X)
    if trainer.built["outputs"] == "logits":
        outputs = softmax(outputs) if "2" in layers else 1 / (1 + np.exp(-outputs))
    replies = replies_of(trainer, weights, np.where(true, "yes", "no"))
    assert_close(pooled(trainer, weights, replies), of_yes_or_no(outputs[:, -1], true))


def test_several_labels_get_a_vector_for_each_metric(job, predict, pooled):
    schema = dict(VALUES, target_values=[0, 1], reading={"target": "labels"})
    trainer, true = job("dense(6, 2), sigmoid()", schema), X[:, :2] > 0
    weights = trainer.initialise()
    (chances,) = predict(trainer, weights, X)
    each, names = [of_yes_or_no(chances[:, at], true[:, at]) for at in (0, 1)], ("accuracy", "loss")
    expected = {"label_" + name: [one[name] for one in each] for name in (*names, "precision", "recall")}
    expected.update({name: of_yes_or_no(chances, true)[name] for name in names})
    assert_close(pooled(trainer, weights, replies_of(trainer, weights, 1 * true)), expected)


def test_quantities_report_their_errors_and_the_sums_of_a_baseline(job, predict, pooled):
    trainer = job("dense(6, 2)", VALUES, metrics=["mae", "RootMeanSquaredError"])
    weights = trainer.initialise()
    errors, replies = predict(trainer, weights, X)[0] - LEVELS, replies_of(trainer, weights, LEVELS, confusion=True)
    mse = np.square(errors).mean()
    expected = {"loss": mse, "mae": abs(errors).mean(), "RootMeanSquaredError": mse**0.5}
    assert_close(pooled(trainer, weights, replies), expected)
    sums = {key: sum(np.array(reply["baseline"][key]) for reply in replies) for key in replies[0]["baseline"]}
    columns = np.transpose([LEVELS.sum(0), np.square(LEVELS).sum(0)])
    assert_close(sums, {"count": 61, "error": mse * LEVELS.size, "columns": columns})


def test_a_forecasts_loss_has_no_units(job, predict):
    trainer = job("dense(6, 1)", {"classes": [], "output_shape": [1], "horizon": 2, "target_deviation": 5})
    weights = trainer.initialise()
    errors = predict(trainer, weights, X)[0][:, 0] - LEVELS[:, 1]
    found = trainer.evaluate(weights, trainer.store(X, LEVELS[:, 1]))["metrics"]
    assert_close(found, {"loss": np.square(errors / 5).mean(), "mae": abs(errors).mean()})


def test_anomalies_are_scored_by_their_reconstruction_whatever_their_labels(job, predict):
    trainer = job("dense(6, 2), dense(2, 6)", {"classes": [], "output_shape": [6], "anomalies": True})
    weights, data = trainer.initialise(), trainer.store(X, 1 * (THREE == 0))
    scores = np.square(predict(trainer, weights, X)[0] - X).mean(1)
    assert trainer.evaluate(weights, data)["metrics"]["loss"] == pytest.approx(scores.mean(), 1e-5)
    found = trainer.service._learner.anomaly_scores(trainer.service._examples(data), 16)
    np.testing.assert_allclose(found, scores, 1e-5)
    trained = trainer.train(weights, data, epochs=5, learning_rate=0.05).blobs["weights"]
    assert trainer.evaluate(trained, data)["metrics"]["loss"] < 0.9 * scores.mean()


def target(name, classes=(), **more):
    return dict(name=name, classes=list(classes), output_shape=[len(classes) or 1], one_hot=False, **more)


def test_each_of_several_targets_has_its_own_loss_and_metrics(job, predict, pooled):
    schema = dict(VALUES, targets=[target("level", target_deviation=5), target("kind", "abc"), target("door", [0, 1])])
    heads = "door=dense(6, 1), kind=dense(6, 3), level=dense(6, 1)"
    trainer = job("", schema, heads, metrics=["mse"])
    weights, y = trainer.initialise(), np.zeros(61, [("level", "f4"), ("kind", "U1"), ("door", "i8")])
    y["level"], y["kind"], y["door"] = LEVELS[:, 1], np.array(list("abc"))[THREE], X[:, 0] > 0
    level, kind, door = predict(trainer, weights, X)
    errors, doors = level[:, 0] - y["level"], of_yes_or_no(1 / (1 + np.exp(-door[:, 0])), y["door"] == 1)
    mse, entropy = np.square(errors).mean(), -np.log(softmax(kind)[np.arange(61), THREE]).mean()
    expected = {"level_loss": mse, "level_mse": mse, "level_mae": abs(errors).mean(), "kind_loss": entropy}
    expected.update(kind_accuracy=(kind.argmax(1) == THREE).mean(), door_accuracy=doors["accuracy"])
    expected.update(door_loss=doors["loss"], loss=mse / 25 + entropy + doors["loss"])
    assert_close(pooled(trainer, weights, replies_of(trainer, weights, y)), expected)
    assert [each["outputs"] for each in trainer.built["schema"]["targets"]] == [None, "logits", "logits"]


def test_one_output_may_have_a_unit_for_each_quantity(job, predict):
    trainer = job("dense(6, 2)", dict(VALUES, targets=[target("a"), target("b", target_deviation=5)]))
    weights, y = trainer.initialise(), np.array(list(map(tuple, LEVELS)), [("a", "f4"), ("b", "f4")])
    a, b = np.square(np.concatenate(predict(trainer, weights, X), 1) - LEVELS).mean(0)
    found = trainer.evaluate(weights, trainer.store(X, y))["metrics"]
    assert [found[name] for name in ("a_loss", "b_loss", "loss")] == pytest.approx([a, b, (a + b / 25) / 2], 1e-5)
    assert trainer.built["schema"]["single_output"] is True


DOORS = dict(VALUES, targets=[target("a", [0, 1]), target("b", [0, 1])])


@pytest.mark.parametrize(
    "layers, schema, settings, problem",
    [
        ("dense(6, 2)", {}, {}, r"task.py:\d+: the model has 2 output\(s\), but the data has 3 classes"),
        ("dense(6, 1)", VALUES, {}, r"has the shape \(1,\), but a target has \(2,\)"),
        ("dense(6, 3, frozen=True)", {}, {}, "nothing to train"),
        ("dense(6, 3)", {}, {"loss": "best"}, "training.loss: .* no loss called 'best'"),
        ("dense(6, 3)", {}, {"metrics": ["best"]}, "training.metrics: .* no metric called 'best'"),
        ("dense(6, 3)", {}, {"optimizer": {"name": "best"}}, "training.optimizer"),
        ("dense(6, 3)", dict(VALUES, anomalies=True), {}, "must reconstruct its input"),
        ("", {}, {"heads": "a=dense(6, 3), b=dense(6, 3)"}, "several outputs, but the data has one target"),
        ("", DOORS, {"heads": "a=dense(6, 1), c=dense(6, 1)"}, r"2 outputs \(a, c\), but the 2 targets are a, b"),
        ("dense(6, 2), softmax()", DOORS, {}, "ends in a softmax"),
        ("dense(6, 2)", DOORS, {"metrics": ["mae"]}, "'mae' suits none of the targets a, b"),
    ],
)
def test_a_job_that_cannot_work_is_refused_before_round_1(job, refused, layers, schema, settings, problem):
    with refused("^input: .*" + problem):
        job(layers, schema, **settings).initialise()
