"""DP-SGD in TensorFlow, against a loop over examples in plain Keras, and the models that it refuses."""

import numpy as np
import pytest
import tensorflow as tf

from meadow.trainer.tensorflow.backend import TensorFlowBackend

slow = pytest.mark.slow
RANDOM = np.random.RandomState(0)
X = RANDOM.randint(4, size=(7, 6)).astype("float32")
Y = np.arange(7) % 3
ROWS = {"input_shape": [6], "eight_bit_images": False, "divide_by": 1}
SGD = {"optimizer": {"name": "sgd"}, "learning_rate": 1.0}
MODEL = "{}\ndef build_model():\n    return tf.keras.Sequential([tf.keras.Input([6]), {}])\n"
HEAD = "L.Dense(3, activation='softmax')"
CROSS_ENTROPY = tf.keras.losses.SparseCategoricalCrossentropy()


def floats(blob):
    return np.frombuffer(blob, "<f4")


def plan(**changes):
    return dict({"sampling_rate": 1, "noise": 0, "clip": 0.5, "steps": 1, "divisor": 1}, **changes)


def stack(bench, layers, code="", schema=(), **settings):
    settings = dict(SGD, privacy=True, **settings)
    return bench(source=MODEL.format(code, layers), schema=dict(ROWS, **dict(schema)), **settings)


def step_of(trainer, weights, x, y, **changes):
    trained = trainer.train(weights, trainer.store(x, y), privacy=plan(**changes))
    trainer.service._warm(trainer.definition, weights)  # the reference starts from the same weights
    return floats(weights) - floats(trained.blobs["weights"])


def gradient_of(model, loss):
    with tf.GradientTape() as tape:
        value = loss()
    gradients = zip(tape.gradient(value, model.trainable_weights), model.trainable_weights)
    return np.concatenate([np.ravel(np.zeros(v.shape) if g is None else tf.convert_to_tensor(g)) for g, v in gradients])


def by_plain_keras(model, loss_of, clip=0.5):
    gradients = [gradient_of(model, lambda at=at: loss_of(slice(at, at + 1))) for at in range(len(X))]
    assert max(map(np.linalg.norm, gradients)) > clip
    return sum(each * min(1, clip / np.linalg.norm(each)) for each in gradients)


@pytest.mark.parametrize(
    "layers, settings",
    [
        ("L.Embedding(4, 3), L.Flatten()", {}),  # a row is used several times in one example
        pytest.param("L.Embedding(4, 3, mask_zero=True), L.LSTM(4)", {}, marks=slow),
        pytest.param("L.Reshape([6, 1]), L.Bidirectional(L.GRU(2)), L.LayerNormalization()", {}, marks=slow),
        pytest.param("L.Reshape([6, 1]), L.Conv1D(2, 3), L.MaxPooling1D(), L.Flatten()", {"xla": True}, marks=slow),
    ],
)
def test_a_step_is_the_sum_of_plain_keras_gradients_each_clipped(bench, layers, settings):
    trainer = stack(bench, layers + ", " + HEAD, **settings)
    found = step_of(trainer, trainer.initialise(), X, Y)
    model = trainer.model
    expected = by_plain_keras(model, lambda at: CROSS_ENTROPY(Y[at], model(X[at], training=True)))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_class_weights_and_added_losses_are_clipped_and_a_weight_penalty_is_not(bench):
    code = (
        "class Small(L.Layer):\n    def call(self, x):\n        self.add_loss(tf.reduce_mean(x ** 2))\n        return x"
    )
    layers = "L.Dense(4, kernel_regularizer=tf.keras.regularizers.L2(0.3)), Small(), " + HEAD
    by_class = [0.01, 1.0, 3.0]
    trainer = stack(bench, layers, code, {"class_weights": by_class, "mean_class_weight": 0.2})
    found = step_of(trainer, trainer.initialise(), X, Y, clip=8)
    model, first = trainer.model, trainer.model.layers[0]

    def loss_of(at):
        return by_class[Y[at][0]] * CROSS_ENTROPY(Y[at], model(X[at])) + tf.reduce_mean(first(X[at]) ** 2)

    penalty = gradient_of(model, lambda: 0.3 * tf.reduce_sum(tf.square(first.kernel)))
    np.testing.assert_allclose(found, by_plain_keras(model, loss_of, 8) + penalty, atol=1e-4)


@slow
def test_several_inputs_and_outputs(bench):
    source = """
        def build_model():
            a, b = tf.keras.Input([2], name="a"), tf.keras.Input([4], name="b")
            both = L.Dense(3, activation="tanh")(L.Concatenate()([a, b]))
            outputs = {"kind": L.Dense(3, activation="softmax")(both), "size": L.Dense(1)(both)}
            model = tf.keras.Model({"a": a, "b": b}, outputs)
            losses = {"kind": "sparse_categorical_crossentropy", "size": "mse"}
            model.compile("sgd", losses, loss_weights={"kind": 1.0, "size": 0.1})
            return model
    """
    x, y = np.zeros(7, [("a", "f4", 2), ("b", "f4", 4)]), np.zeros(7, [("kind", "i8"), ("size", "f4")])
    x["a"], x["b"], y["kind"], y["size"] = X[:, :2], X[:, 2:], Y, X.sum(1)
    kind = {"name": "kind", "classes": [0, 1, 2], "one_hot": False, "output_shape": [3]}
    size = {"name": "size", "classes": [], "one_hot": False, "output_shape": [1]}
    inputs = [{"name": name, "shape": [count], "divide_by": 1} for name, count in (("a", 2), ("b", 4))]
    trainer = bench(source=source, schema=dict(ROWS, classes=[], inputs=inputs, targets=[kind, size]), **SGD)
    found = step_of(trainer, trainer.initialise(), x, y)

    def loss_of(at):
        outputs = trainer.model({"a": X[at, :2], "b": X[at, 2:]})
        return CROSS_ENTROPY(Y[at], outputs["kind"]) + 0.1 * tf.reduce_sum((outputs["size"] - X[at].sum()) ** 2)

    np.testing.assert_allclose(found, by_plain_keras(trainer.model, loss_of), atol=1e-5)


@slow
def test_an_autoencoder_trains_on_every_example(bench):
    schema = {"anomalies": True, "classes": [], "output_shape": [6]}
    trainer = stack(bench, "L.Dense(2), L.Dense(6)", schema=schema)
    found = step_of(trainer, trainer.initialise(), X, -np.ones(7, int))
    expected = by_plain_keras(trainer.model, lambda at: tf.reduce_mean((trainer.model(X[at]) - X[at]) ** 2))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@slow
def test_mixed_precision_takes_the_same_step(bench):
    source = """
        def build_model():
            layers = [L.Dense(4, dtype=tf.keras.mixed_precision.Policy("mixed_float16")), L.Dense(3, "softmax")]
            model = tf.keras.Sequential([tf.keras.Input([6]), *layers])
            model.compile(tf.keras.mixed_precision.LossScaleOptimizer(tf.keras.optimizers.SGD(1.0)))
            return model
    """
    trainer = bench(source=source, schema=ROWS)
    found = step_of(trainer, trainer.initialise(), X, Y)
    expected = by_plain_keras(trainer.model, lambda at: CROSS_ENTROPY(Y[at], trainer.model(X[at])))
    np.testing.assert_allclose(found, expected, atol=5e-3)


@slow
def test_a_schedule_goes_on_across_rounds(bench):
    rates = {"class_name": "PiecewiseConstantDecay", "config": {"boundaries": [4], "values": [1.0, 0.25]}}
    trainer = bench("logistic", schema=ROWS, optimizer={"name": "sgd", "learning_rate": rates})
    weights, data = trainer.initialise(), trainer.store(X, Y)
    early, late = (trainer.train(weights, data, privacy=plan(), steps_before=steps) for steps in (0, 9))
    assert early.header["steps"] == 1
    moves = [floats(each.blobs["weights"]) - floats(weights) for each in (early, late)]
    np.testing.assert_allclose(moves[0], 4 * moves[1], atol=1e-5)


DRAWS = """
class Own(L.Layer):
    def __init__(self, draw):
        super().__init__()
        self.draw = draw

    def call(self, x, training=False):
        return x * 2 * tf.cast(self.draw(tf.shape(x)), x.dtype) if training else x

generator = tf.random.Generator.from_seed(1)
in_function = tf.function(lambda shape: tf.random.stateless_uniform(shape, generator.make_seeds(1)[:, 0]) < 0.5)
"""


@pytest.mark.parametrize(
    "layer",
    [
        "L.Dropout(0.5, seed=1)",
        pytest.param("Own(lambda shape: tf.random.uniform(shape, 0, 2, 'int32', seed=1))", marks=slow),
        pytest.param("Own(lambda shape: generator.normal(shape) > 0)", marks=slow),
        pytest.param("Own(in_function)", marks=slow),
    ],
)
def test_each_example_has_its_own_mask_which_the_seed_does_not_decide(bench, layer):
    trainer = stack(bench, layer + ", L.Dense(3, 'softmax', kernel_initializer='zeros')", DRAWS)
    weights, copies = trainer.initialise(), (np.ones((16, 6), "float32"), np.zeros(16, int))
    # For each input, the number of the 16 copies that kept it.
    kept = [step_of(trainer, weights, *copies, clip=1e3)[1:18:3] * 3 / 2 for _ in range(6)]
    assert 6 < np.mean(kept) < 10
    assert 1 < np.std(kept) < 3.5  # a shared mask would give 0 or 16
    assert len({tuple(np.round(each)) for each in kept}) > 4


@slow
def test_keras_own_augmentation_trains(bench, bars):
    layers = "L.RandomFlip(), L.RandomRotation(0.1), L.RandomZoom(0.1), L.RandomContrast(0.1), L.GaussianNoise(0.1)"
    source = MODEL.format("", layers + ", L.Flatten(), " + HEAD).replace("[6]", "[12, 12, 1]")
    trainer = bench(source=source, privacy=True, **SGD)
    weights = trainer.initialise()
    first, second = (step_of(trainer, weights, bars[0][:1], bars[1][:1], clip=0.01) for _ in range(2))
    assert np.linalg.norm(first) == pytest.approx(0.01, rel=1e-3)
    assert np.linalg.norm(first - second) > 1e-4


OWN_LAYERS = """
class Counter(L.Layer):
    def build(self, shape):
        self.seen = self.add_weight(name="seen", shape=[], initializer="zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            tf.cond(x[0, 0] > 99, lambda: self.count(), lambda: 0.0)  # no trial example gets here
        return x

    def count(self):
        self.seen.assign_add(1.0)
        return 0.0

class Mixup(L.Layer):
    def call(self, x, training=False):
        return 0.7 * x + 0.3 * tf.reverse(x, [0]) if training else x

class Python(L.Layer):
    def call(self, x):
        return x + tf.reshape(tf.numpy_function(lambda x: x, [x], x.dtype), tf.shape(x))

    def compute_output_shape(self, shape):
        return shape
"""


@pytest.mark.parametrize(
    "layer, reason",
    [
        ("L.BatchNormalization(name='bn')", "task.py:.*'bn' .*without noise.*Use LayerNormalization"),
        ("Counter(name='tally')", "'tally' .*changes state in training"),
        ("Mixup(name='blend')", "'blend' .*mixes the examples"),
        pytest.param("Python(name='outside')", "outside.* calls Python code", marks=slow),
    ],
)
def test_a_layer_that_would_void_the_guarantee_is_refused_by_name(bench, refused, layer, reason):
    with refused(reason):
        stack(bench, "L.Dense(2), {}, {}".format(layer, HEAD), OWN_LAYERS).initialise()


@slow
def test_a_stateful_rnn_is_refused(bench, refused):
    source = MODEL.format("", "L.Reshape([6, 1]), L.SimpleRNN(2, stateful=True, name='memory'), " + HEAD)
    with refused("stateful"):
        bench(source=source.replace("[6])", "[6], batch_size=2)"), schema=ROWS, privacy=True).initialise()


def test_a_device_refuses_a_train_step_of_the_models_own_whatever_the_definition_says(bench, refused):
    code = "class Own(tf.keras.Sequential):\n    def train_step(self, data):\n        return super().train_step(data)"
    trainer = bench(source=MODEL.format(code, HEAD).replace("return tf.keras.Sequential", "return Own"), schema=ROWS)
    weights = trainer.initialise()
    with refused("own train_step.*Remove train_step"):
        step_of(trainer, weights, X, Y)


@slow
def test_frozen_batch_normalisation_trains(bench):
    trainer = stack(bench, "L.Dense(2), L.BatchNormalization(trainable=False), " + HEAD)
    found = step_of(trainer, trainer.initialise(), X, Y)
    expected = by_plain_keras(trainer.model, lambda at: CROSS_ENTROPY(Y[at], trainer.model(X[at])))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_private_model_keeps_to_the_first_of_several_gpus(bench):
    trainer = bench("logistic", schema=ROWS, privacy=True)
    learner = TensorFlowBackend().build_learner(trainer.definition, ["/CPU:0", "/CPU:1"])
    assert learner.computed_on == "CPU:0"
    assert learner.private_steps().size == 21
