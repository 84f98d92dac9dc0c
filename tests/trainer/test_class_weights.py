"""Class weights give the weights that Keras's `fit(class_weight=...)` gives."""

import numpy as np
import pytest
import tensorflow as tf

X = np.random.RandomState(0).normal(size=(40, 4)).astype("float32")
Y = (X[:, 0] > 1).astype(int)
SCHEMA = {
    "input_shape": [4],
    "divide_by": 1,
    "classes": ["fine", "worn"],
    "output_shape": [2],
    "class_weights": [0.6, 4],
}
MODEL = """
class Own(tf.keras.Model):
    {step}

def build_model():
    x = tf.keras.Input((4,))
    model = Own(x, L.Dense({last}, kernel_initializer="zeros")(x))
    model.compile(tf.keras.optimizers.SGD(0.3), {loss})
    return model
"""
STEP = """{decorator}
    def train_step(self, data):
        {unpack} = data
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.keras.losses.sparse_categorical_crossentropy(y, self(x)) {times})
        self.optimizer.apply_gradients(zip(tape.gradient(loss, self.trainable_weights), self.trainable_weights))
        return {{"loss": loss}}
"""
SPARSE = {"last": "2, 'softmax'", "loss": "'sparse_categorical_crossentropy'", "step": "pass"}


def own_step(unpack, times="", decorator=""):
    return dict(SPARSE, step=STEP.format(unpack=unpack, times=times, decorator=decorator))


def built(trainer):
    namespace = {}
    exec((trainer.folder / "task.py").read_text(), namespace)
    return namespace["build_model"]()


@pytest.mark.parametrize(
    "model, y, batch_size",
    [
        (SPARSE, Y, 40),
        (dict(SPARSE, loss="'categorical_crossentropy'"), np.eye(2)[Y], "full"),
        (dict(SPARSE, last="1, 'sigmoid'", loss="'binary_crossentropy'"), Y[:, None], 40),
        (own_step("x, y, weights", "* weights", "@tf.function"), Y, 40),
    ],
)
def test_training_is_weighted_as_in_fit_and_testing_is_not(bench, model, y, batch_size):
    trainer = bench(source=MODEL.format(**model), schema=SCHEMA)
    start, data = trainer.initialise(), trainer.store(X, np.array(SCHEMA["classes"])[Y])
    found = trainer.train(start, data, epochs=3, batch_size=batch_size).blobs["weights"]
    plain = built(trainer)
    plain.fit(X, y, batch_size=40, epochs=3, class_weight={0: 0.6, 1: 4}, verbose=0)
    expected = np.concatenate([each.ravel() for each in plain.get_weights()])
    np.testing.assert_allclose(np.frombuffer(found, "<f4"), expected, atol=1e-6)
    right = np.abs(1 - Y - np.asarray(plain(X))[:, -1])
    assert trainer.evaluate(found, data)["metrics"]["loss"] == pytest.approx(-np.log(right).mean(), 1e-5)


def test_fedprox_adds_its_term_to_the_weighted_gradient(bench):
    trainer = bench(source=MODEL.format(**SPARSE), schema=SCHEMA)
    start, data = trainer.initialise(), trainer.store(X, np.array(SCHEMA["classes"])[Y])
    one, two, pulled = (
        np.frombuffer(trainer.train(start, data, epochs=epochs, batch_size=40, mu=mu).blobs["weights"], "<f4")
        for epochs, mu in ((1, 0), (2, 0), (2, 2))
    )
    np.testing.assert_allclose(pulled, two - 0.3 * 2 * one, atol=1e-6)


@pytest.mark.parametrize(
    "model, problem",
    [
        (own_step("x, y"), "train_step cannot take"),
        (own_step("x, y, *rest"), "train_step ignores"),
        (own_step("x, y, *rest", decorator="@tf.function"), "train_step ignores"),
        (dict(SPARSE, last="1", loss="lambda y, p: tf.reduce_mean((y - p) ** 2)"), "one for the whole batch"),
    ],
)
def test_a_model_that_would_train_unweighted_is_refused(bench, refused, model, problem):
    with refused(problem + ".*remove training.class_weight"):
        bench(source=MODEL.format(**model), schema=SCHEMA).initialise()
    assert not tf.config.functions_run_eagerly()
