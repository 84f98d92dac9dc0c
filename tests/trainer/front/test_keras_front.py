"""A Keras model trains and scores through the cache of its frozen front just as it does whole."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from meadow.trainer.npz import pack_arrays, read_arrays

slow = pytest.mark.slow
IS_KERAS_3 = hasattr(tf.keras, "ops")
PARTS = """
import numpy as np

def frozen(layer):
    layer.trainable = False
    return layer

def convolutions():
    return [L.Conv2D(48, 3, activation="relu"), L.BatchNormalization(), L.Conv2D(48, 3, activation="relu")]

def backbone():
    return frozen(tf.keras.Sequential([tf.keras.Input((12, 12, 1)), *convolutions()]))

def pool(x):
    return L.GlobalAveragePooling2D()(x)

def head(x):
    return L.Dense(3, activation="softmax")(x)

def model(x, y):
    return tf.keras.Model(x, y)

def build_model():
    x = tf.keras.Input((12, 12, 1))
"""
POOLED = [48]
# Each model, with the size of each tensor that is cached.
MODELS = {
    "nested, with dropout in the head": (
        "return model(x, head(L.Dropout(0.5)(pool(backbone()(x, training=False)))))",
        POOLED,
    ),
    "sequential": (
        "return tf.keras.Sequential([x, *map(frozen, convolutions()), L.MaxPool2D(4), L.Flatten(), L.Dense(3)])",
        [192],
    ),
    "nested and partly frozen": (
        """
        base = tf.keras.Sequential([tf.keras.Input((12, 12, 1)), *convolutions(), L.MaxPool2D(2), L.Conv2D(4, 3)])
        for layer in base.layers[:3]:
            layer.trainable = False
        return model(x, head(pool(L.BatchNormalization()(base(x)))))
        """,
        [4 * 4 * 48],
    ),
    "dropout that is switched off": (
        """
        base = frozen(tf.keras.Sequential([tf.keras.Input((12, 12, 1)), L.Dropout(0.5), *convolutions()]))
        return model(x, head(pool(base(x, training=False))))
        """,
        POOLED,
    ),
    "skips across the cut": (
        """
        features = pool(backbone()(x))
        return model(x, head(L.Concatenate()([features + L.Dense(48)(features), L.Dense(2)(L.Flatten()(x))])))
        """,
        [48, 144],
    ),
    "a layer shared across the cut": (
        """
        shared = frozen(L.Dense(48))
        return model(x, head(shared(L.Dense(48)(shared(pool(backbone()(x)))))))
        """,
        POOLED,
    ),
    "upsampling before the head": (
        "return model(x, head(pool(L.Conv2D(2, 1)(L.UpSampling2D()(L.MaxPool2D(4)(backbone()(x)))))))",
        [2 * 2 * 48],
    ),
    "an activity loss in the front": (
        """
        penalised = frozen(L.Dense(8, activity_regularizer=tf.keras.regularizers.l2(1.0), kernel_regularizer="l2"))
        return model(x, head(penalised(pool(backbone()(x)))))
        """,
        [8],
    ),
    "subclassed": (
        """
        class Net(tf.keras.Model):
            def __init__(self):
                super().__init__()
                self.base, self.drop, self.last = backbone(), L.Dropout(0.3), L.Dense(3)
            def call(self, x, training=False):
                features = self.drop(tf.reduce_max(self.base(x * 2 - 1), [1, 2]), training=training)
                return self.last(tf.reshape(features, [tf.shape(x)[0], 48]))
        return Net()
        """,
        POOLED,
    ),
    "its own train_step": (
        """
        class Net(tf.keras.Model):
            def train_step(self, data):
                with tf.GradientTape() as tape:
                    chances = self(data[0], training=True)
                    loss = tf.reduce_mean(tf.keras.losses.sparse_categorical_crossentropy(data[1], chances))
                    loss *= tf.reduce_mean(data[0])
                weights = self.trainable_weights
                self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
                return {"loss": loss}
        return Net(x, head(pool(backbone()(x))))
        """,
        [48, 144],
    ),
    "a mask, and a frozen LSTM": (
        """
        rows = L.Masking(0.0)(L.Lambda(lambda x: x[..., 0] * tf.cast(x[:, :, :1, 0] > 0.1, "float32"))(x))
        mask = L.Lambda(lambda x: x[:, :, 0, 0] > 0.1)(x)
        return model(x, head(L.LSTM(4)(frozen(L.LSTM(96, return_sequences=True))(rows), mask=mask)))
        """,
        [12, 12 * 96],
    ),
    **{
        policy: (
            f"""
            tf.keras.mixed_precision.set_global_policy("{policy}")
            try:
                return model(x, L.Dense(3, dtype="float32")(L.Dense(8)(pool(backbone()(x)))))
            finally:
                tf.keras.mixed_precision.set_global_policy("float32")
            """,
            POOLED,
        )
        for policy in ["mixed_float16"] + ["mixed_bfloat16"] * IS_KERAS_3
    },
}
PLAIN = "return model(x, head(pool(backbone()(x))))"


@pytest.fixture
def job(bench, bars):
    """Makes a trainer, and gives it `start` weights and `whole` and `cached` data."""

    def job(body, data=None, **definition):
        source = PARTS + textwrap.indent(textwrap.dedent(body), "    ")
        trainer = bench(source=source, **dict({"optimizer": {"name": "sgd"}, "learning_rate": 0.3}, **definition))
        trainer.start = trainer.initialise()
        trainer.whole = trainer.store(*(data or (bars[0][:41], bars[1][:41])))
        trainer.cached = dict(trainer.whole, features=str(trainer.folder / "features"), run="first")
        return trainer

    return job


def floats(weights):
    return np.frombuffer(weights, "<f4")


def front_of(trainer):
    return trainer.service._cache._front


def count_computed(trainer):
    """Return a list that gets the size of each batch which the front computes from now on."""
    front, sizes = front_of(trainer), []
    compute = front.compute
    front.compute = lambda x: (sizes.append(len(tf.nest.flatten(x)[0])), compute(x))[1]
    return sizes


def assert_same(trainer, tolerance=1e-5, **settings):
    """Train and evaluate with the cache and without."""
    cached, whole = (
        trainer.train(trainer.start, data, epochs=2, **settings) for data in (trainer.cached, trainer.whole)
    )
    assert cached.header["front"] == {"cached": True}
    assert np.abs(floats(whole.blobs["weights"]) - floats(trainer.start)).max() > 1e-3
    np.testing.assert_allclose(floats(cached.blobs["weights"]), floats(whole.blobs["weights"]), atol=tolerance)
    assert cached.header["metrics"] == pytest.approx(whole.header["metrics"], rel=10 * tolerance)
    computed = count_computed(trainer)
    found, expected = (
        trainer.evaluate(whole.blobs["weights"], data, confusion=True) for data in (trainer.cached, trainer.whole)
    )
    assert found["metrics"] == pytest.approx(expected["metrics"], rel=10 * tolerance)
    assert sorted(found["confusion"]) == sorted(expected["confusion"])
    assert not computed


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * bool(at)) for at, name in enumerate(MODELS)])
def test_results_do_not_change(job, name):
    body, sizes = MODELS[name]
    trainer = job(body)
    assert_same(trainer, 2e-3 if "mixed" in name else 1e-5)
    assert sorted(np.prod(shape, dtype=int) for shape, _ in front_of(trainer).forms) == sizes


@slow
def test_every_kind_of_round_is_the_same(job):
    trainer = job(PLAIN, schema={"class_weights": [0.5, 1, 3]})
    for settings in ({"mu": 1.0, "loss_before": True}, {"batch_size": "full"}, {"batch_size": 1}, {"steps": 2}):
        assert_same(trainer, **settings)


@slow
def test_the_head_trains_as_in_plain_keras(job, bars):
    trainer = job(PLAIN)
    trained = trainer.train(trainer.start, trainer.cached, seed=5).blobs["weights"]
    rows, model = np.random.RandomState(5).permutation(41), trainer.model
    trainer.service._learner.weights.set_flat(trainer.start)
    plain = tf.keras.Model(model.inputs[0], model.outputs[0])
    plain.compile(tf.keras.optimizers.SGD(0.3), "sparse_categorical_crossentropy")
    plain.fit(bars[0][rows, ..., None] / 255, bars[1][rows], batch_size=16, shuffle=False, verbose=0)
    expected = np.concatenate([each.numpy().ravel() for each in plain.trainable_weights])
    np.testing.assert_allclose(floats(trained), expected, atol=1e-5)


@slow
def test_a_cached_step_runs_no_convolution(job):
    trainer = job(PLAIN)
    trainer.train(trainer.start, trainer.cached)
    before = trainer.evaluate(trainer.start, trainer.cached)["metrics"]["loss"]
    for variable in trainer.model.non_trainable_weights:
        variable.assign(variable * np.nan)
    assert trainer.evaluate(trainer.start, trainer.cached)["metrics"]["loss"] == before
    assert np.isfinite(floats(trainer.train(trainer.start, trainer.cached).blobs["weights"])).all()


@slow
def test_another_run_reuses_the_features_only_of_the_same_front(job):
    first = job(PLAIN)
    first.train(first.start, first.cached)

    def computed(body, scale=1, **definition):
        later = job(body, **definition)
        arrays = read_arrays(first.definition["frozen"])
        Path(later.definition["frozen"]).write_bytes(pack_arrays([arrays[0] * scale, *arrays[1:]]))
        data = dict(later.whole, features=first.cached["features"], run=str(later.folder))
        later.evaluate(later.start, data, steps=1, batch_size=1)
        sizes = count_computed(later)
        later.evaluate(later.start, data)
        return sum(sizes)

    assert computed("return model(x, head(L.Dense(5)(pool(backbone()(x)))))") == 0
    assert computed(PLAIN, scale=1.001) == 40
    assert computed(PLAIN, schema={"divide_by": 256}) == 40
    assert computed("return model(x, head(pool(L.Lambda(lambda x: x + 0.01)(backbone()(x)))))") == 40


@slow
def test_several_inputs_and_outputs(job, bars):
    x = np.zeros(41, [("cam", "u1", (12, 12, 1)), ("imu", "f4", (4,))])
    x["cam"], x["imu"] = bars[0][:41, ..., None], np.random.RandomState(0).rand(41, 4)
    y = np.rec.fromarrays([bars[1][:41], x["imu"][:, 0]], names=["kind", "size"])
    kind = {"name": "kind", "classes": [0, 1, 2], "one_hot": False, "output_shape": [3]}
    schema = {
        "inputs": [
            {"name": "cam", "shape": [12, 12, 1], "divide_by": 255},
            {"name": "imu", "shape": [4], "divide_by": 1},
        ],
        "targets": [kind, dict(kind, name="size", classes=[], output_shape=[])],
        "classes": [],
        "output_shape": [2],
    }
    body = """
    cam, imu = tf.keras.Input((12, 12, 1), name="cam"), tf.keras.Input((4,), name="imu")
    both = L.Concatenate()([pool(backbone()(cam)), L.Dense(3)(imu)])
    return model(dict(imu=imu, cam=cam), dict(kind=head(both), size=L.Dense(1)(both)))
    """
    assert_same(job(body, (x, y), schema=schema, learning_rate=0.05))


@slow
def test_an_autoencoder_with_a_frozen_encoder_gives_the_same_scores(job, bars):
    body = "return model(x, L.Reshape((12, 12, 1))(L.Dense(144)(pool(backbone()(x)))))"
    schema = {"anomalies": True, "classes": [], "output_shape": []}
    trainer = job(body, (bars[0][:41], np.zeros(41, int)), schema=schema, learning_rate=3)
    trainer.evaluate(trainer.start, trainer.cached)
    assert_same(trainer)
    found, expected = (
        trainer.ask("scores", definition=trainer.definition, weights=trainer.start, data=d, training=d, batch_size=8)
        for d in (trainer.cached, trainer.whole)
    )
    assert found.header == expected.header


@slow
@pytest.mark.parametrize("classes", [3, 2], ids=["plain", "distilled"])
def test_a_personal_model_is_the_same(job, bars, classes):
    rows = np.flatnonzero(bars[1] < classes)[:60]
    trainer = job(PLAIN, (bars[0][rows], bars[1][rows]))
    settings = {"batch_size": 16, "learning_rate": None, "seed": 0, "epochs": 1, "time_limit": None}
    found, expected = (
        trainer.ask("personalize", definition=trainer.definition, weights=trainer.start, data=data, **settings)
        for data in (trainer.cached, trainer.whole)
    )
    assert front_of(trainer) and found.header["tuning"] == expected.header["tuning"]
    assert found.header["tuning"]["method"] == ("plain" if classes == 3 else "distilled")
    np.testing.assert_allclose(floats(found.blobs["weights"]), floats(expected.blobs["weights"]), atol=1e-4)


def before_backbone(layer):
    return f"return model(x, head(pool(backbone()({layer}(x)))))"


OBSTACLES = {
    "the layer 'noise' draws random numbers before them": before_backbone("L.GaussianNoise(0.1, name='noise')"),
    "the layer 'flip' draws random numbers before them": before_backbone("L.RandomFlip(name='flip')"),
    "the layer 'own' draws random numbers before them": before_backbone(
        "L.Lambda(lambda x: x + tf.random.uniform(tf.shape(x)), name='own')"
    ),
    "the layer 'adapter' trains, and comes before them": before_backbone("L.Conv2D(1, 1, name='adapter')"),
    "the layer 'centre' mixes the examples of a batch before them": before_backbone(
        "L.Lambda(lambda x: x - tf.reduce_mean(x), name='centre')"
    ),
    "an example's outputs from them depend on its batch": before_backbone("L.Lambda(lambda x: tf.cumsum(x, 0))"),
    "the layer 'numpy' calls Python code before them": """
        root = lambda x: tf.reshape(tf.numpy_function(np.sqrt, [x], "float32"), [-1, 12, 12, 1])
        return model(x, head(pool(backbone()(L.Lambda(root, (12, 12, 1), name="numpy")(x)))))
    """,
    "the layer 'dim' gives other values in training than in evaluation": """
        class Dim(L.Layer):
            def call(self, x, training=False):
                return x / 2 if training else x
        return model(x, head(pool(backbone()(Dim(name="dim")(x)))))
    """,
    "the layer 'count' reads a variable that may change before them": """
        class Count(L.Layer):
            def build(self, shape):
                self.calls = self.add_weight(name="calls", shape=(), initializer="ones", trainable=False)
            def call(self, x, training=False):
                if training:
                    self.calls.assign_add(1.0)
                return x / self.calls
        return model(x, head(pool(backbone()(frozen(Count(name="count"))(x)))))
    """,
    "one tf.function holds both them and layers that train": """
        class Net(tf.keras.Model):
            def __init__(self):
                super().__init__()
                self.base, self.last = backbone(), L.Dense(3)
            @tf.function
            def call(self, x):
                return self.last(tf.reduce_max(self.base(x), [1, 2]))
        return Net()
    """,
}


@pytest.mark.parametrize("reason", [pytest.param(each, marks=[slow] * bool(at)) for at, each in enumerate(OBSTACLES)])
def test_a_front_that_would_change_results_is_not_cached_and_the_reply_says_why(job, reason):
    trainer = job(OBSTACLES[reason])
    status = trainer.train(trainer.start, trainer.cached).header["front"]
    assert (status["cached"], status["reason"]) == (False, reason)
    assert not Path(trainer.cached["features"]).exists()


@slow
@pytest.mark.parametrize(
    "formula",
    ["x / tf.reduce_max(x)", "x - tf.reduce_min(x)", "tf.maximum(x, tf.reduce_max(x) / 100)"],
    ids=["largest", "smallest", "a floor below the loudest"],
)
def test_a_tf_function_that_scales_by_the_batch_is_not_cached(job, formula):
    trainer = job(f"scale = tf.function(lambda x: {formula})\n" + before_backbone("L.Lambda(lambda x: scale(x))"))
    status = trainer.train(trainer.start, trainer.cached).header["front"]
    assert (status["cached"], status.get("reason")) == (False, "an example's outputs from them depend on its batch")


@slow
def test_a_tf_function_that_scales_each_example_by_itself_is_cached(job):
    scale = "scale = tf.function(lambda x: x / tf.reduce_max(x, [1, 2], keepdims=True))\n"
    assert_same(job(scale + before_backbone("L.Lambda(lambda x: scale(x))")))


@pytest.mark.parametrize(
    "body",
    [
        "return model(x, head(L.Flatten()(L.Rescaling(2.0)(x))))",
        pytest.param("return model(x, head(frozen(L.Dense(200))(L.Flatten()(x))))", marks=slow),
        pytest.param("return model(x, head(L.Flatten()(frozen(L.Embedding(256, 100))(L.Flatten()(x)))))", marks=slow),
    ],
)
def test_a_cheap_front_is_not_cached_and_nothing_is_said(job, body):
    trainer = job(body)
    assert "front" not in trainer.train(trainer.start, trainer.cached).header
    assert not Path(trainer.cached["features"]).exists()


@slow
def test_xla_gives_the_same_results(job):
    assert_same(job(PLAIN, xla=True))


@slow
def test_two_replicas_give_the_same_results(job):
    """In a process of its own, since a CPU can be divided only before TensorFlow's first operation."""
    trainer = job(MODELS["nested, with dropout in the head"][0])
    script = str(Path(__file__).with_name("two_cached_replicas.py"))
    arguments = repr((trainer.definition, trainer.whole, trainer.cached["features"]))
    computed_on, moved, difference = subprocess.check_output([sys.executable, script, arguments]).decode().split()
    assert computed_on == "CPU:0+CPU:1"
    assert float(difference) < 1e-5 < 1e-3 < float(moved)
