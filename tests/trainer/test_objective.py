import numpy as np
import pytest

DENSE = """
def build_model(schema):
    model = tf.keras.Sequential([tf.keras.Input(schema["input_shape"]), L.Flatten(), {}])
    {}
    return model
"""
QUANTITIES = {"classes": [], "output_shape": [1]}


def scored(bench, x, y):
    """What the trainer reports, and the model's own outputs."""
    metrics = bench.evaluate(bench.initialise(), bench.store(x, y))["metrics"]
    return metrics, bench.model(x[..., None].astype("float32") / 255).numpy()


def cross_entropy(probabilities, y):
    return -np.log(probabilities[np.arange(len(y)), y]).mean()


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("loss", [None, "sparse_categorical_crossentropy", "categorical_crossentropy"])
@pytest.mark.parametrize("head", ["L.Dense(3)", "L.Dense(3, activation='softmax')", "L.Dense(3), L.Softmax()"])
def test_logits_and_probabilities_are_told_apart(bench, bars, head, loss):
    x, y = bars
    metrics, output = scored(bench(source=DENSE.format(head, ""), loss=loss), x, y)
    probabilities = softmax(output) if head == "L.Dense(3)" else output
    expected = {"loss": cross_entropy(probabilities, y), "accuracy": (output.argmax(1) == y).mean()}
    assert metrics == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("head", ["L.Dense(1)", "L.Dense(1, activation='sigmoid')"])
def test_one_output_for_two_classes_is_binary(bench, bars, head):
    x, y = bars[0], bars[1] % 2
    metrics, output = scored(bench(source=DENSE.format(head, ""), schema={"classes": [0, 1]}), x, y)
    chance = 1 / (1 + np.exp(-output)) if head == "L.Dense(1)" else output
    expected = {
        "loss": cross_entropy(np.hstack([1 - chance, chance]), y),
        "accuracy": ((chance[:, 0] > 0.5) == y).mean(),
    }
    assert metrics == pytest.approx(expected, rel=1e-4)


def test_quantities_get_the_squared_error(bench, bars):
    x, y = bars[0], bars[1] * 1.5
    metrics, output = scored(bench("mlp", schema=QUANTITIES), x, y)
    error = output[:, 0] - y
    assert metrics == pytest.approx({"loss": (error**2).mean(), "mae": abs(error).mean()}, rel=1e-4)


def test_the_settings_beat_the_data(bench, bars):
    x, y = bars[0], bars[1] * 1.5
    metrics, output = scored(bench("mlp", schema=QUANTITIES, loss="mae", metrics=["mse"]), x, y)
    error = output[:, 0] - y
    assert metrics == pytest.approx({"loss": abs(error).mean(), "mse": (error**2).mean()}, rel=1e-4)


def test_the_models_own_compile_beats_the_settings(bench, bars):
    own = "model.compile(loss=lambda y, out: tf.reduce_mean(out * 0 + 7, -1), metrics=['mae'])"
    bench = bench(source=DENSE.format("L.Dense(1)", own), schema=QUANTITIES, loss="mse", metrics=["mape"])
    metrics, _ = scored(bench, *bars)
    assert set(metrics) == {"loss", "mae"}
    assert metrics["loss"] == pytest.approx(7)


def test_a_compile_without_metrics_still_gets_accuracy(bench, bars):
    own = "model.compile(loss=tf.keras.losses.CategoricalCrossentropy(from_logits=True))"
    metrics, output = scored(bench(source=DENSE.format("L.Dense(3)", own)), *bars)
    expected = {"loss": cross_entropy(softmax(output), bars[1]), "accuracy": (output.argmax(1) == bars[1]).mean()}
    assert metrics == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "settings, kind, rate",
    [
        ({}, "SGD", 0.25),
        ({"learning_rate": 0.5}, "SGD", 0.5),
        ({"optimizer": {"name": "rmsprop", "rho": 0.5}}, "RMSprop", 0.001),
        ({"optimizer": {"name": "sgd", "learning_rate": 4}}, "SGD", 4),
    ],
)
def test_the_optimizer_is_the_settings_else_the_models(bench, bars, settings, kind, rate):
    own = "model.compile(tf.keras.optimizers.SGD(0.25), 'sparse_categorical_crossentropy')"
    bench = bench(source=DENSE.format("L.Dense(3, activation='softmax')", own), **settings)
    scored(bench, *bars)
    assert type(bench.model.optimizer).__name__ == kind
    assert bench.model.optimizer.get_config()["learning_rate"] == pytest.approx(rate)


@pytest.mark.parametrize(
    "settings, pattern",
    [
        ({"loss": "nope"}, "training.loss: .*'nope'"),
        ({"metrics": ["nope"]}, "training.metrics: .*'nope'"),
        ({"optimizer": {"name": "nope"}}, "training.optimizer: .*nope"),
        ({"optimizer": {"name": "sgd", "momentun": 0.9}}, "training.optimizer: .*momentun"),
    ],
)
def test_a_name_that_keras_lacks_is_refused(bench, refused, settings, pattern):
    with refused("^input: " + pattern):
        bench(**settings).initialise()


def test_too_few_outputs_are_refused(bench, refused):
    with refused(r"task.py:4: the model has 2 output\(s\), but the data has 3 classes.*Dense\(3\)"):
        bench(source=DENSE.format("L.Dense(2)", "")).initialise()


def test_an_output_that_would_broadcast_against_the_target_is_refused(bench, refused):
    with refused(r"output has the shape \(4,\), but a target has \(1,\)"):
        bench(source=DENSE.format("L.Dense(4)", ""), schema=QUANTITIES).initialise()


def test_the_cnn_refuses_what_is_not_an_image(bench, refused):
    with refused(r"'cnn' needs images.*\(5,\).*'mlp'"):
        bench(schema={"input_shape": [5]}).initialise()
