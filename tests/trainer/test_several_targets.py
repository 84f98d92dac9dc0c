"""Several targets train as in plain Keras, and each gets metrics that are means over the examples."""

import numpy as np
import pytest
import tensorflow as tf

X = np.random.RandomState(0).normal(size=(37, 4)).astype("float32")
FLOW = "Flow [m³/h]"
Y = np.zeros(37, [("level", "f4"), ("alarm", "f4"), ("kind", "U1"), (FLOW, "f4"), ("door", "i8")])
Y["level"], Y["alarm"], Y[FLOW], Y["door"] = X @ [1.5, -2, 0.5, 1], X[:, 0] > 0, 100 * X[:, 1], X[:, 2] > 0
Y["kind"] = np.array(list("abc"))[X[:, :3].argmax(1)]
TARGETS = {
    "level": {"classes": [], "output_shape": []},
    FLOW: {"classes": [], "output_shape": [], "target_mean": 0.0, "target_deviation": 100.0},
    "alarm": {"classes": [0, 1], "output_shape": [2]},
    "door": {"classes": [0, 1], "output_shape": [2]},
    "kind": {"classes": ["a", "b", "c"], "output_shape": [3]},
}
PLAIN = {"input_shape": [4], "eight_bit_images": False, "divide_by": 1, "classes": []}
MODEL = """
def build_model():
    x = tf.keras.Input((4,))
    def dense(units, activation=None, name=None):
        return L.Dense(units, activation, kernel_initializer=tf.keras.initializers.Constant(0.1), name=name)(x)
    model = tf.keras.Model(x, {})
    {}
    return model
"""
BY_NAME = '{"level": dense(1), "alarm": dense(1, "sigmoid")}'
LOSSES = '{"level": "mse", "alarm": "binary_crossentropy"}'
SGD = {"optimizer": {"name": "sgd"}, "learning_rate": 0.1}


def schema_of(*names):
    targets = [dict(TARGETS[name], name=name, one_hot=False) for name in names]
    return dict(PLAIN, output_shape=[len(names)], targets=targets)


def source(outputs, compiled=None):
    return MODEL.format(outputs, f"model.compile(tf.keras.optimizers.SGD(0.1), {compiled})" if compiled else "")


def trained(trainer, epochs=3):
    """Return the weights, their test metrics over uneven batches, and the outputs by target."""
    start, data = trainer.initialise(), trainer.store(X, Y)
    weights = trainer.train(start, data, epochs=epochs, batch_size=37).blobs["weights"]
    result = trainer.evaluate(weights, data, confusion=True)
    return weights, result, [np.asarray(each) for each in trainer.service._learner.encoder.by_target(trainer.model(X))]


def cross_entropy(chances, labels):
    return -np.log(np.abs(1 - labels - chances.ravel())).mean()


@pytest.mark.parametrize(
    "outputs, compiled, y",
    [
        (
            BY_NAME,
            LOSSES
            + ', loss_weights={"level": 0.2, "alarm": 3.0}, metrics={"alarm": [tf.keras.metrics.AUC(name="auc")]}',
            {"level": Y["level"], "alarm": Y["alarm"]},
        ),
        (
            '[dense(1, "sigmoid", "alarm"), dense(1, None, "level")]',
            LOSSES + ', loss_weights={"level": 0.2, "alarm": 3.0}, metrics={"alarm": ["AUC"]}',
            [Y["alarm"], Y["level"]],
        ),
        (
            '(dense(1), dense(1, "sigmoid"))',
            '["mse", "binary_crossentropy"], loss_weights=[0.2, 3.0], metrics=[[], ["AUC"]]',
            (Y["level"], Y["alarm"]),
        ),
    ],
)
def test_the_users_own_compile_gives_the_weights_of_fit(bench, outputs, compiled, y):
    trainer = bench(source=source(outputs, compiled), schema=schema_of("level", "alarm"))
    weights, result, (level, alarm) = trained(trainer)
    namespace = {}
    exec((trainer.folder / "task.py").read_text(), namespace)
    plain = namespace["build_model"]()
    plain.fit(X, y, batch_size=37, epochs=3, verbose=0)
    for found, expected in zip(trainer.model.get_weights(), plain.get_weights()):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    auc = tf.keras.metrics.AUC()(Y["alarm"][:, None], alarm)
    errors, alarm_loss = level.ravel() - Y["level"], cross_entropy(alarm, Y["alarm"])
    expected = {
        "loss": 0.2 * np.square(errors).mean() + 3 * alarm_loss,
        "level_loss": np.square(errors).mean(),
        "level_mae": np.abs(errors).mean(),
        "alarm_loss": alarm_loss,
        "alarm_accuracy": ((alarm.ravel() > 0.5) == Y["alarm"]).mean(),
        "alarm_auc": float(auc),
    }
    assert {name.lower(): value for name, value in result["metrics"].items()} == pytest.approx(expected, 1e-5)
    assert {name: count for name, (_, count) in result["means"].items()} == dict.fromkeys(
        set(expected) - {"alarm_auc"}, 37
    )
    pooled = trainer.ask("metric_results", definition=trainer.definition, weights=weights, states=result["states"])
    assert list(pooled.header["metrics"].values()) == pytest.approx([auc])
    found = trainer.built["schema"]
    assert (found["single_output"], [each["outputs"] for each in found["targets"]]) == (False, [None, "probabilities"])


def test_each_target_gets_a_loss_and_the_settings_that_suit_it(bench):
    outputs = f'{{"kind": dense(3), "{FLOW}": dense(1), "alarm": dense(2, "softmax")}}'
    schema = schema_of(FLOW, "kind", "alarm")
    trainer = bench(source=source(outputs), schema=schema, loss="mae", metrics=["Recall", "mse"], **SGD)
    _, result, (flow, kind, alarm) = trained(trainer)
    metrics, kinds = result["metrics"], X[:, :3].argmax(1)
    kind_loss = -np.log(np.asarray(tf.nn.softmax(kind))[np.arange(37), kinds]).mean()
    flow_loss = np.abs(flow.ravel() - Y[FLOW]).mean()
    assert metrics["loss"] == pytest.approx(flow_loss / 100 + kind_loss + cross_entropy(alarm[:, 1], Y["alarm"]), 1e-5)
    assert (metrics[FLOW + "_loss"], metrics["kind_loss"]) == pytest.approx((flow_loss, kind_loss), 1e-5)
    assert metrics["kind_accuracy"] == pytest.approx((kind.argmax(1) == kinds).mean())
    assert metrics["alarm_Recall"] == pytest.approx((alarm[Y["alarm"] == 1, 1] > 0.5).mean())
    assert {name for name in metrics if FLOW in name} == {f"{FLOW}_{each}" for each in ("loss", "mae", "mse")}
    assert "kind_mse" not in metrics
    sums = result["baseline"]["outputs"]
    assert (sums["kind"]["right"], sums["kind"]["columns"]) == (
        (kind.argmax(1) == kinds).sum(),
        [list(np.bincount(kinds))],
    )
    assert sums[FLOW]["error"] == pytest.approx(37 * metrics[FLOW + "_mse"], 1e-5)


def test_one_output_has_a_unit_for_each_quantity_and_a_large_one_swamps_no_other(bench):
    trainer = bench(source=source("dense(2)"), schema=schema_of("level", FLOW), **SGD)
    _, result, (level, flow) = trained(trainer)
    errors = np.square(level.ravel() - Y["level"]).mean(), np.square(flow.ravel() - Y[FLOW]).mean()
    found = [result["metrics"][name] for name in ("level_loss", FLOW + "_loss", "loss")]
    assert found == pytest.approx([*errors, (errors[0] + errors[1] / 100**2) / 2], 1e-5)
    assert trainer.built["schema"]["single_output"] is True


@pytest.mark.parametrize("activation, kind", [("'sigmoid'", "probabilities"), (None, "logits")])
def test_one_output_has_a_unit_for_each_yes_or_no(bench, activation, kind):
    trainer = bench(source=source(f"dense(2, {activation})"), schema=schema_of("door", "alarm"), **SGD)
    _, result, outputs = trained(trainer)
    for name, output in zip(("door", "alarm"), outputs):
        chances = output if activation else 1 / (1 + np.exp(-output))
        assert result["metrics"][name + "_loss"] == pytest.approx(cross_entropy(chances, Y[name]), 1e-5)
        assert result["metrics"][name + "_accuracy"] == pytest.approx(((chances.ravel() > 0.5) == Y[name]).mean())
    assert [each["outputs"] for each in trainer.built["schema"]["targets"]] == [kind] * 2


def test_a_dictionary_of_one_output_serves_a_lone_target(bench):
    trainer = bench(source=source('{"level": dense(1)}', '{"level": "mae"}'), schema=dict(PLAIN, output_shape=[]))
    metrics = trainer.evaluate(trainer.initialise(), trainer.store(X, Y["level"]), confusion=True)["metrics"]
    assert metrics == pytest.approx(dict.fromkeys(["loss", "mae"], np.abs(X.sum(1) / 10 - Y["level"]).mean()), 1e-5)


def test_labels_in_a_plain_y_get_vectors_that_pool_exactly(bench):
    schema = dict(PLAIN, output_shape=[3], target_values=[0, 1], reading={"target": "labels"})
    trainer, y = bench(source=source("dense(3)"), schema=schema), X[:, :3] > 0.3
    weights = trainer.initialise()
    parts = [
        trainer.evaluate(weights, trainer.store(X[rows], y[rows]))["states"] for rows in np.split(np.arange(37), [5])
    ]
    states = {"labels": {key: np.add(each, parts[1]["labels"][key]) for key, each in parts[0]["labels"].items()}}
    vectors = trainer.ask("metric_results", definition=trainer.definition, weights=weights, states=states).header[
        "vectors"
    ]
    chances = 1 / (1 + np.exp(-np.asarray(trainer.model(X))))
    found = ((chances > 0.5) & y).sum(0)
    expected = {
        "label_accuracy": ((chances > 0.5) == y).mean(0),
        "label_precision": found / (chances > 0.5).sum(0),
        "label_recall": found / y.sum(0),
        "label_loss": -np.log(np.abs(1 - y - chances)).mean(0),
    }
    assert vectors == {name: pytest.approx(list(each), 1e-5) for name, each in expected.items()}
    assert trainer.built["outputs"] == "logits"


@pytest.mark.parametrize(
    "names, model, problem",
    [
        ((), source(BY_NAME), "several outputs, but the data has one target.*training.label"),
        (("level", "door"), source(BY_NAME), r"2 outputs \(.*\), but the 2 targets are level, door"),
        (("level", "alarm", "door"), source("[dense(1), dense(1)]"), "2 outputs .* but the 3 targets"),
        (("level", "alarm"), source("[dense(1, None, 'alarm'), dense(1)]"), "'alarm' is not in its target's place"),
        (("level", "alarm"), source("dense(2)"), "not all single quantities.*an output for each target"),
        (("level", FLOW), source("dense(1)"), r"End it with Dense\(2\)"),
        (("level", FLOW), source("dense(2)", '"mse", loss_weights=[1, 5]'), "loss_weights has 2 entries"),
        (("door", "alarm"), source("dense(2, 'softmax')"), "ends in a softmax"),
        (("level", "kind"), source("[dense(1), dense(2)]"), "for the target 'kind', the model has 2 output"),
        (("level", "alarm"), source(BY_NAME, '{"level": "mse"}'), "the target 'alarm' no loss"),
        (("level", "alarm"), source(BY_NAME, '{"level": "mse", "bell": "mse"}'), "compile's loss names .*bell"),
    ],
)
def test_outputs_that_do_not_match_the_targets_are_refused(bench, refused, names, model, problem):
    with refused(problem):
        bench(source=model, schema=dict(schema_of(*names), output_shape=[len(names) or 1])).initialise()


def test_a_setting_that_suits_no_target_is_refused(bench, refused):
    with refused("training.metrics: 'AUC' suits none of the targets"):
        bench(source=source("dense(2)"), schema=schema_of("level", FLOW), metrics=["AUC"]).initialise()
