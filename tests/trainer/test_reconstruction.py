"""To find anomalies, a model learns to give back its input."""

import numpy as np
import pytest

from meadow.trainer.batches import Examples

IMAGES = {"input_shape": [2, 2, 1], "classes": [], "output_shape": [2, 2, 1], "anomalies": True}
SIGNED = dict(IMAGES, pixel_scale=[0.5, 0.2])
X = np.random.RandomState(0).randint(256, size=(30, 2, 2, 1)).astype("uint8")
MODEL = """
def build_model():
    return tf.keras.Sequential([tf.keras.Input((2, 2, 1)), {}])
"""
BODY = "L.Flatten(), L.Dense(2), L.Dense(4, 'sigmoid')"
VAE = """
class Vae(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder = tf.keras.Sequential([tf.keras.Input((2, 2, 1)), L.Flatten(), L.Dense(4)])
        self.decoder = tf.keras.Sequential([tf.keras.Input((2,)), L.Dense(4, "sigmoid"), L.Reshape((2, 2, 1))])

    def {call}(self, x):
        return self.decoder(self.encoder(x)[:, :2])

    def train_step(self, {data}):
        {unpack}
        with tf.GradientTape() as tape:
            mean, log_variance = tf.split(self.encoder(x), 2, -1)
            z = mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))
            divergence = tf.reduce_mean(tf.exp(log_variance) + mean**2 - 1 - log_variance) / 2
            errors = (self.decoder(z) - x) ** 2
            tf.debugging.assert_equal(tf.size(errors), tf.size(z) * 2)
            loss = tf.reduce_mean(errors) + divergence / 100
        self.optimizer.apply_gradients(zip(tape.gradient(loss, self.trainable_weights), self.trainable_weights))
        return {{"loss": loss}}

def build_model():
    return Vae()
"""


@pytest.mark.parametrize(
    "source, white",
    [
        (MODEL.format(BODY), 255),
        (MODEL.format(f"L.Rescaling(1 / 255), {BODY}, L.Rescaling(255)"), 1),
        (VAE.format(call="call", data="x", unpack=""), 255),
        (VAE.format(call="call", data="data", unpack="x, _ = data") + "Vae.metrics = property(lambda _: [])", 255),
    ],
)
def test_the_loss_is_the_mean_score_and_labels_change_nothing(bench, source, white):
    trainer = bench(source=source, schema=IMAGES, learning_rate=0.02)
    start = trainer.initialise()
    assert trainer.built["scaled_by_model"] == [0] * (white == 1)
    trainer.definition["schema"].update(divide_by=white, scaled_by_model=trainer.built["scaled_by_model"])
    data, labelled = trainer.store(X, np.full(30, -1.0)), trainer.store(X, np.arange(30.0) % 2)
    weights = trainer.train(start, data, epochs=10).blobs["weights"]
    assert trainer.train(start, labelled, epochs=10).blobs["weights"] == weights
    before, after = (trainer.evaluate(each, data, confusion=True) for each in (start, weights))
    x = X.astype("float32") / white
    errors = np.square(np.reshape(trainer.model(x), (30, 4)) - x.reshape(30, 4)).mean(1)
    np.testing.assert_allclose(trainer.service._learner.anomaly_scores(Examples(data), 16), errors, 1e-4)
    assert before["metrics"]["loss"] > after["metrics"]["loss"] == pytest.approx(errors.mean(), 1e-4)
    assert after["means"]["loss"][1] > 0 and after["baseline"] is None


@pytest.mark.parametrize(
    "source, settings, problem",
    [
        (MODEL.format("L.Flatten(), L.Dense(3)"), {}, r"of the shape \(2, 2, 1\), but its output has the shape \(3,\)"),
        (MODEL.format(f"L.Rescaling(1 / 255), {BODY}"), {}, "does not scale its output back"),
        (MODEL.format("L.Rescaling(1 / 255), L.Dense(1), L.Flatten()"), {}, "does not scale its output back"),
        (MODEL.format(f"L.Rescaling(1 / 255), {BODY}"), {"schema": dict(IMAGES, divide_by=1)}, "output back"),
        (MODEL.format("L.Dense(1)"), {"loss": "binary_crossentropy"}, "no such layer"),
        (MODEL.format(BODY), {"loss": "binary_crossentropy", "schema": SIGNED}, "negative values"),
        (VAE.format(call="other", data="x", unpack=""), {}, "has no `call`"),
    ],
)
def test_a_model_whose_error_would_be_no_score_is_refused(bench, refused, source, settings, problem):
    with refused(problem):
        bench(source=source, **dict({"schema": IMAGES}, **settings)).initialise()


def test_a_sigmoid_on_standardised_inputs_gets_a_warning(bench):
    trainer = bench(source=MODEL.format(BODY), schema=SIGNED)
    trainer.initialise()
    assert "outputs are 0 to 1, but its inputs are scaled" in trainer.built["notes"][0]
