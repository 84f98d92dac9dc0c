"""With one device, a round is Keras's `fit`."""

import numpy as np
import pytest
import tensorflow as tf

IS_KERAS_3 = hasattr(tf.keras, "ops")
SCHEMA = {"input_shape": [4], "eight_bit_images": False, "divide_by": 1, "classes": [], "output_shape": [1]}
MODEL = """
O = tf.keras.optimizers

class WarmUp(O.schedules.LearningRateSchedule):  # as in tutorials, without get_config
    def __call__(self, step):
        return 0.01 * tf.cast(step + 1, "float32")

def without_decay(optimizer):
    optimizer.exclude_from_weight_decay(var_names=["kernel"])
    return optimizer

def build_model():
    model = tf.keras.Sequential([tf.keras.Input((4,)), L.Dense(1, kernel_initializer="ones")])
    model.compile({optimizer}, "mse")
    return model
"""
OPTIMIZERS = [
    "O.SGD(0.05, momentum=0.9, nesterov=True, clipnorm=0.5)",
    "O.Adam(0.05, amsgrad=True, clipvalue=0.1)",
    "O.RMSprop(0.05, centered=True, global_clipnorm=0.3)",
    "O.Nadam(0.05)",
    "O.Adam(WarmUp())",
]
OF_KERAS_3 = [
    "O.SGD(0.05, use_ema=True, ema_momentum=0.8, ema_overwrite_frequency=4)",
    "O.Adam(0.05, gradient_accumulation_steps=4)",
    "O.SGD(0.05, loss_scale_factor=8.0)",
    "without_decay(O.AdamW(0.05, weight_decay=0.5))",
    "O.LossScaleOptimizer(O.Adam(WarmUp(), use_ema=True), initial_scale=4.0, dynamic_growth_steps=2)",
]
X = np.random.RandomState(0).normal(size=(40, 4)).astype("float32")
Y = X @ np.array([1.5, -2, 0.5, 1], "float32")


def fitted(trainer, epochs):
    namespace = {}
    exec((trainer.folder / "task.py").read_text(), namespace)
    model = namespace["build_model"]()
    model.fit(X, Y, batch_size=len(X), epochs=epochs, verbose=0)
    return np.concatenate([each.ravel() for each in model.get_weights()])


@pytest.mark.parametrize("optimizer", OPTIMIZERS + OF_KERAS_3 * IS_KERAS_3)
def test_a_round_gives_the_weights_of_fit_whatever_came_before(bench, optimizer):
    trainer = bench(source=MODEL.format(optimizer=optimizer), schema=SCHEMA)
    weights, data, expected = trainer.initialise(), trainer.store(X, Y), fitted(trainer, 10)
    for _ in range(2):
        found = trainer.train(weights, data, epochs=10, batch_size=len(X)).blobs["weights"]
        np.testing.assert_allclose(np.frombuffer(found, "<f4"), expected, atol=1e-5)


@pytest.mark.parametrize("batch_size", [40, "full"])
@pytest.mark.parametrize("schedule", ["WarmUp()", "O.schedules.ExponentialDecay(0.2, 1, 0.5)"])
def test_a_schedule_carries_on_from_round_to_round(bench, schedule, batch_size):
    trainer = bench(source=MODEL.format(optimizer=f"O.SGD({schedule})"), schema=SCHEMA)
    weights, data, steps = trainer.initialise(), trainer.store(X, Y), 0
    for _ in range(3):
        reply = trainer.train(weights, data, epochs=2, batch_size=batch_size, steps_before=steps)
        weights, steps = reply.blobs["weights"], steps + reply.header["steps"]
    np.testing.assert_allclose(np.frombuffer(weights, "<f4"), fitted(trainer, 6), atol=1e-5)


@pytest.mark.parametrize(
    "head, target, white, loss",
    [
        ("L.Conv2D(1, 1, activation='sigmoid')", "mask", 1, "binary"),
        ("L.Conv2D(1, 1), L.Activation('sigmoid'), L.Reshape((6, 6))", "mask", 255, "binary"),
        ("L.Conv2D(1, 1)", "mask", 1, "binary"),
        ("L.Conv2D(3, 1, activation='softmax')", "index", 1, "sparse"),
        ("L.Conv2D(3, 1, activation='softmax')", "one_hot", 1, "categorical"),
    ],
)
def test_the_defaults_suit_a_class_for_each_pixel(bench, head, target, white, loss):
    classes = np.random.RandomState(0).randint(2 if target == "mask" else 3, size=(64, 6, 6))
    x, y = np.eye(3)[classes], np.eye(3)[classes] if target == "one_hot" else classes * white
    schema = dict(SCHEMA, input_shape=[6, 6, 3], output_shape=list(y.shape[1:]), target_values=np.unique(y).tolist())
    source = f"def build_model():\n    return tf.keras.Sequential([tf.keras.Input((6, 6, 3)), {head}])"
    trainer = bench(source=source, schema=schema)
    weights, data = trainer.initialise(), trainer.store(x, y)
    weights = trainer.train(weights, data, epochs=15, learning_rate=0.1).blobs["weights"]
    result = trainer.evaluate(weights, data, confusion=True)
    assert (result["metrics"]["accuracy"], result["baseline"]["right"]) == (1, classes.size)
    assert 0 < result["metrics"]["loss"] < 0.1
    assert type(trainer.model.loss).__name__.lower().startswith(loss)


@pytest.mark.parametrize("head", ["L.Dense(1)", "L.Dense(1, 'sigmoid')", "L.Dense(2)", "L.Dense(2, 'softmax')"])
def test_named_metrics_suit_any_last_layer_for_two_classes(bench, head):
    source = f"def build_model():\n    return tf.keras.Sequential([tf.keras.Input((4,)), {head}])"
    schema, y = dict(SCHEMA, classes=[0, 1], output_shape=[2]), (Y > 1).astype(int)
    trainer = bench(source=source, schema=schema, metrics=["AUC", "precision", "Recall"])
    found = trainer.evaluate(trainer.initialise(), trainer.store(X, y))["metrics"]
    outputs = trainer.model(X).numpy()
    score = outputs[:, 1] - outputs[:, 0] if outputs.shape[1] == 2 else outputs[:, 0] - 0.5 * ("sigmoid" in head)
    assert found["AUC"] == pytest.approx((score[y == 1][:, None] > score[y == 0]).mean(), abs=0.01)
    assert (found["precision"], found["Recall"]) == pytest.approx((y[score > 0].mean(), (score[y == 1] > 0).mean()))


@pytest.mark.parametrize(
    "layers, problem",
    [
        (
            "tf.keras.Input((4,)), L.Dense(3), L.Lambda(lambda x: tf.cast(tf.argmax(x, 1), 'float32')[:, None])",
            "gradient",
        ),
        ("tf.keras.Input((4,), batch_size=8), L.Lambda(lambda x: tf.reshape(x, (8, 4))), L.Dense(1)", "one batch size"),
    ],
)
def test_a_model_that_cannot_train_is_refused_at_the_start(bench, refused, layers, problem):
    with refused(f"^input: .*{problem}"):
        bench(source=f"def build_model():\n    return tf.keras.Sequential([{layers}])", schema=SCHEMA).initialise()


def test_a_device_s_own_rate_takes_the_place_of_the_schedule(bench):
    scheduled, plain = (
        bench(source=MODEL.format(optimizer=f"O.SGD({rate})"), schema=SCHEMA) for rate in ("WarmUp()", 0.1)
    )
    reply = scheduled.train(scheduled.initialise(), scheduled.store(X, Y), epochs=3, batch_size=40, learning_rate=0.1)
    np.testing.assert_allclose(np.frombuffer(reply.blobs["weights"], "<f4"), fitted(plain, 3), atol=1e-5)


@pytest.mark.parametrize("adds", [True, False])
def test_a_model_that_adds_its_own_loss_gets_no_other_and_a_regularizer_is_no_such_loss(bench, adds):
    source = f"""
    class Costly(L.Layer):
        def call(self, x):
            self.add_loss(tf.reduce_mean(x ** 2))
            return x

    def build_model():
        dense = L.Dense(1, kernel_initializer="ones", activity_regularizer=tf.keras.regularizers.l2(1e-9))
        model = tf.keras.Sequential([tf.keras.Input((4,)), dense, {"Costly()" * adds}])
        model.compile("sgd")
        return model
    """
    trainer = bench(source=source, schema=dict(SCHEMA, split={"name": "new"}))
    loss = trainer.evaluate(trainer.initialise(), trainer.store(X, Y), batch_size=40)["metrics"]["loss"]
    assert loss == pytest.approx(np.square(X.sum(1) - (0 if adds else Y)).mean(), rel=1e-4)


OWN_COMPILE = """
class Net(tf.keras.Sequential):
    def compile(self, {arguments}):
        super().compile({passed})
        self.first, self.second, self.strength = first, second, strength

    def train_step(self, data):
        kernel, bias = self.trainable_weights
        for optimizer, variable in [(self.first, kernel), (self.second, bias), (self.second, bias)]:
            with tf.GradientTape() as tape:
                loss = self.strength * tf.reduce_mean((self(data[0])[:, 0] - tf.reshape(data[1], [-1])) ** 2)
            optimizer.apply_gradients([(tape.gradient(loss, variable), variable)])
        return {{"loss": loss}}

def build_model():
    O, model = tf.keras.optimizers, Net([tf.keras.Input((4,)), L.Dense(1, kernel_initializer="ones")])
    model.compile(first={optimizer}, second={optimizer}, strength=0.5)
    return model
"""
SIGNATURES = {
    "as a GAN's": {"arguments": "first, second, strength", "passed": ""},
    "with defaults": {"arguments": "first=None, second=None, strength=1, **more", "passed": "first, **more"},
}


@pytest.mark.parametrize("signature", SIGNATURES)
def test_a_compile_of_the_user_s_own_keeps_its_arguments_and_each_optimizer_starts_afresh(bench, signature):
    trainer = bench(source=OWN_COMPILE.format(optimizer="O.Adam(0.05)", **SIGNATURES[signature]), schema=SCHEMA)
    weights, data, expected = trainer.initialise(), trainer.store(X, Y), fitted(trainer, 10)
    assert "second, which training.optimizer" in trainer.built["notes"][0]
    for _ in range(2):
        found = trainer.train(weights, data, epochs=10, batch_size=len(X)).blobs["weights"]
        np.testing.assert_allclose(np.frombuffer(found, "<f4"), expected, atol=1e-5)


@pytest.mark.parametrize("signature", SIGNATURES)
def test_each_optimizer_s_schedule_carries_on_at_its_own_pace_and_fedprox_is_refused(bench, refused, signature):
    optimizer = "O.SGD(O.schedules.ExponentialDecay(0.2, 1, 0.8))"
    trainer = bench(source=OWN_COMPILE.format(optimizer=optimizer, **SIGNATURES[signature]), schema=SCHEMA)
    weights, data, steps = trainer.initialise(), trainer.store(X, Y), 0
    for _ in range(3):
        reply = trainer.train(weights, data, epochs=2, batch_size=len(X), steps_before=steps)
        weights, steps = reply.blobs["weights"], steps + reply.header["steps"]
    np.testing.assert_allclose(np.frombuffer(weights, "<f4"), fitted(trainer, 6), atol=1e-5)
    with refused("Use only self.optimizer"):
        trainer.ask("initialise", definition=trainer.definition, seed=0, start=None, alters_gradients=True)
