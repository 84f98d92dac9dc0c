"""A Keras model's light model trains as plain Keras does, or is refused with the reason."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from meadow.export.keras_light import build
from meadow.trainer.errors import Refusal
from meadow.trainer.numpy.front import RuntimeFront
from tests.trainer import builtin_jobs
from tests.trainer.conftest import Bench

slow = pytest.mark.slow

RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=(45, 6)).astype("float32")
CLASSES = X[:, :3].argmax(1)
ROWS = {"input_shape": [6], "eight_bit_images": False, "divide_by": 1, "columns": [], "characters": None}
# The schema and the targets of each kind of job.
KINDS = {
    "index": ({}, CLASSES),
    "one_hot": ({"one_hot": True}, np.eye(3, dtype="float32")[CLASSES]),
    "labels": ({"classes": [], "target_values": [0, 1]}, (X[:, :3] > 0).astype("float32")),
    "values": ({"classes": []}, np.abs(X[:, :3] + X[:, 3:]) + 0.1),
}
SOURCE = """
K = tf.keras
O, S, M, R = K.optimizers, K.optimizers.schedules, K.metrics, K.regularizers

def frozen(layer):
    layer.trainable = False
    return layer

def spared(optimizer):
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer

def build_model(schema):
    model = K.Sequential([K.Input(schema["input_shape"]), {layers}])
    model.compile({optimizer}, {loss}, metrics=[{metrics}])
    return model
"""
DEFAULTS = {
    "layers": "L.Dense(5, 'tanh'), L.Dense(3, 'softmax')",
    "optimizer": "O.SGD(0.1)",
    "loss": "'sparse_categorical_crossentropy'",
    "metrics": "'accuracy'",
}
CONVOLUTION = "L.Reshape([6, 1]), frozen(L.Conv1D(4, 3, activation='relu')), frozen(L.BatchNormalization())"


def light_bench(folder, source, schema=(), **definition):
    bench = Bench(folder, source=source, schema=ROWS | dict(schema), **definition)
    weights = bench.initialise()
    start = bench.service._warm(bench.definition, weights).model.get_weights()
    bench.lighten(weights)
    return bench, weights, start


def description_of(bench):
    return json.loads(Path(bench.definition["light"]).read_text())


def check_against_fit(folder, kind="index", source=None, **parts):
    """Train two epochs in NumPy and with `fit`, and compare the weights and then the metrics."""
    schema, y = KINDS[kind]
    bench, weights, start = light_bench(folder, source or SOURCE.format(**DEFAULTS | parts), schema)
    data = bench.store(X, y)
    trained = bench.train(weights, data, epochs=2, batch_size=8, seed=7).blobs["weights"]
    model = runpy.run_path(str(folder / "task.py"))["build_model"](bench.definition["schema"])
    model(X[:1])
    model.set_weights(start)
    shuffler = np.random.RandomState(7)
    for order in (shuffler.permutation(45), shuffler.permutation(45)):
        model.fit(X[order], y[order], batch_size=8, shuffle=False, verbose=0)
    tensors = zip(model.get_weights(), bench.definition["manifest"], strict=True)
    expected = np.concatenate([each.ravel() for each, entry in tensors if entry["kind"] != "frozen"])
    assert np.abs(expected - np.frombuffer(weights, "<f4")).max() > 1e-3
    np.testing.assert_allclose(np.frombuffer(trained, "<f4"), expected, rtol=1e-4, atol=2e-5)
    reply = bench.evaluate(trained, data)
    found, scores = reply["metrics"] | reply["vectors"], model.evaluate(X, y, 45, verbose=0, return_dict=True)
    assert found.keys() == scores.keys()
    for name, value in scores.items():
        np.testing.assert_allclose(found[name], value, rtol=2e-4, atol=1e-6, err_msg=name)
    return bench


def test_a_head_on_a_frozen_front_trains_as_in_keras(tmp_path):
    head = "L.Flatten(), L.Dense(5, 'relu', kernel_regularizer=R.L1L2(0.01, 0.02)), L.Dense(3, 'softmax')"
    optimizer = "O.AdamW(S.CosineDecay(0.02, 9), weight_decay=0.1, global_clipnorm=0.5)"
    bench = check_against_fit(tmp_path, layers=f"{CONVOLUTION}, {head}", optimizer=optimizer)
    assert (description_of(bench)["front"], description_of(bench)["features"]) == ("litert", [[16]])


ACTIVATIONS = (
    *("relu", "relu6", "leaky_relu", "elu", "selu", "sigmoid", "hard_sigmoid", "softplus", "softsign", "exponential"),
    *("swish", "hard_swish", "gelu", "mish", "softmax", "log_softmax"),
)


@slow
@pytest.mark.parametrize(
    "hidden",
    [", ".join(f"L.Dense(4, {name!r})" for name in ACTIVATIONS[at : at + 2]) for at in range(0, len(ACTIVATIONS), 2)]
    + [
        "L.Dense(5), L.ReLU(6), L.Dense(5), L.ReLU(negative_slope=0.1), L.Dense(5), L.LeakyReLU(), L.ELU(0.5)",
        "L.Dense(5, use_bias=False), L.BatchNormalization(momentum=0.8), L.Activation('tanh')",
        "L.Dense(6), L.Reshape([3, 2]), L.BatchNormalization(scale=False), L.Dense(4), L.GlobalAveragePooling1D()",
        "L.Dense(5), L.LayerNormalization(), frozen(L.Dense(4, 'tanh')), frozen(L.BatchNormalization())",
        "L.Normalization(mean=[1, 2, 3, 4, 5, 6], variance=[6, 5, 4, 3, 2, 1]), L.Rescaling(0.5, 1), L.Identity()",
        "K.Sequential([L.Dense(5, 'tanh', bias_regularizer='l1', bias_initializer='ones'), L.Dense(4)])",
    ],
)
def test_each_layer_trains_as_in_keras_with_no_runtime(tmp_path, hidden):
    bench = check_against_fit(tmp_path, layers=f"{hidden}, L.Dense(3), L.Softmax()")
    assert bench.definition["front"] is None


@slow
@pytest.mark.parametrize(
    "optimizer",
    [
        "O.SGD(S.ExponentialDecay(0.1, 4, 0.5, staircase=True), 0.9, clipvalue=0.05)",
        "O.SGD(S.PiecewiseConstantDecay([2, 7], [0.1, 0.03, 0.2]), 0.8, nesterov=True, weight_decay=0.1)",
        "O.Adam(S.PolynomialDecay(0.02, 5, 0.001, 2, cycle=True), amsgrad=True, beta_2=0.5, epsilon=1e-3)",
        "spared(O.AdamW(S.CosineDecay(0.001, 6, 0.1, warmup_target=0.03, warmup_steps=3), weight_decay=0.5))",
        "O.Nadam(S.CosineDecayRestarts(0.02, 3, 1.5, 0.8, 0.1), clipnorm=0.1)",
        "O.Adamax(S.InverseTimeDecay(0.02, 3, 0.5))",
        "O.RMSprop(S.CosineDecayRestarts(0.01, 5, 1.0))",
        "O.RMSprop(0.01, momentum=0.5, centered=True, epsilon=1e-3)",
        "O.Adagrad(S.PolynomialDecay(0.1, 7))",
        "O.Adadelta(1.0)",
        "O.Lion(0.01)",
    ],
)
def test_each_optimizer_and_schedule_steps_as_in_keras(tmp_path, optimizer):
    check_against_fit(tmp_path, optimizer=optimizer)


OF_LABELS = "'binary_accuracy', M.AUC(name='a'), M.Precision([0.3, 0.6], name='p'), M.Recall(name='r')"
OF_VALUES = "'mae', 'mse', M.RootMeanSquaredError(), M.R2Score(), M.LogCoshError()"


@slow
@pytest.mark.parametrize(
    ("kind", "last", "loss", "metrics"),
    [
        ("index", "None", "K.losses.SparseCategoricalCrossentropy(True)", "M.SparseTopKCategoricalAccuracy(2)"),
        ("index", "'softplus'", "'sparse_categorical_crossentropy'", "'sparse_categorical_crossentropy'"),
        ("one_hot", "'softmax'", "K.losses.CategoricalCrossentropy(label_smoothing=0.2)", "'acc', M.F1Score()"),
        ("one_hot", "'softplus'", "'categorical_crossentropy'", "M.FBetaScore('weighted', 2.0)"),
        ("one_hot", "'softmax'", "'kl_divergence'", "M.F1Score('micro'), M.TopKCategoricalAccuracy(2)"),
        ("one_hot", "None", "'hinge'", "'squared_hinge'"),
        ("one_hot", "None", "'squared_hinge'", "M.Hinge()"),
        ("labels", "'sigmoid'", "'binary_crossentropy'", OF_LABELS),
        ("labels", "'hard_sigmoid'", "K.losses.BinaryCrossentropy(label_smoothing=0.1)", "M.TrueNegatives(name='t')"),
        ("values", "None", "'mse'", OF_VALUES),
        ("values", "None", "'mae'", "'mape'"),
        ("values", "None", "K.losses.Huber(0.5)", "'msle'"),
        ("values", "None", "'log_cosh'", ""),
        ("values", "None", "'cosine_similarity'", ""),
        ("values", "'softplus'", "'msle'", ""),
        ("values", "'softplus'", "'poisson'", "M.Poisson()"),
    ],
)
def test_each_loss_and_metric_is_keras(tmp_path, kind, last, loss, metrics):
    check_against_fit(tmp_path, kind, layers=f"L.Dense(5, 'tanh'), L.Dense(3, {last})", loss=loss, metrics=metrics)


@slow
def test_a_subclassed_model_may_take_several_features_and_skip_layers(tmp_path):
    source = """
        class Net(tf.keras.Model):
            def __init__(self):
                super().__init__()
                self.conv, self.noise = L.Conv1D(2, 3, trainable=False), L.GaussianNoise(1.0)
                self.first, self.second, self.join, self.last = L.Dense(4), L.Dense(4), L.Concatenate(), L.Dense(3)

            def call(self, x):
                steps = self.noise(self.conv(x[..., None]), training=False)
                hidden = tf.nn.relu(self.first(tf.reduce_max(steps, 1)) + self.second(tf.sin(x)))
                return self.last(self.join([hidden, x]))

        def build_model(schema):
            model = Net()
            model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
            return model
    """
    bench = check_against_fit(tmp_path, source=source.replace("True))", "True), metrics=['acc'])"))
    assert description_of(bench)["features"] == [[2], [6], [6]]


FUNCTIONAL = """
def build_model(schema):
    base = tf.keras.Sequential([L.Reshape([6, 1]), L.Conv1D(2, 3, kernel_regularizer="l2"), L.Dropout(0.5), {}])
    base.trainable = False
    x = tf.keras.Input([6])
    model = tf.keras.Model(x, L.Dense(3, "softmax")({}))
    model.compile("rmsprop", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
"""


@slow
def test_a_frozen_model_that_is_called_outside_training_keeps_its_dropout_in_the_front(tmp_path):
    check_against_fit(tmp_path, source=FUNCTIONAL.format("L.GlobalMaxPooling1D()", "base(x, training=False)"))


@slow
def test_dropout_in_testing_is_refused(tmp_path):
    source = FUNCTIONAL.format("L.Flatten()", "Always()(base(x, training=False))")
    source += """
class Always(L.Layer):
    def __init__(self):
        super().__init__()
        self.dropout = L.Dropout(0.5)

    def call(self, x):
        return self.dropout(x, training=True)
"""
    with pytest.raises(Refusal, match="drops out in testing too"):
        light_bench(tmp_path, source)


@slow
@pytest.mark.parametrize("first", ["L.Dense(2)", "L.Embedding(5, 2, trainable=False)"])
def test_several_inputs_and_outputs_get_the_large_devices_update(tmp_path, first):
    source = f"""
        def build_model(schema):
            inputs = {{name: tf.keras.Input([3], name=name) for name in "ab"}}
            joined = L.Concatenate()([L.Flatten()({first}(inputs["b"])), L.Dense(4, "tanh")(inputs["a"])])
            return tf.keras.Model(inputs, {{"kind": L.Dense(3)(joined), "level": L.Dense(1)(joined)}})
    """
    targets = builtin_jobs.several(builtin_jobs.target("level", (), 5, 2), builtin_jobs.target("kind", [0, 1, 2]))
    schema = ROWS | targets | {"inputs": [{"name": name, "shape": [3], "divide_by": 1} for name in "ba"]}
    bench = Bench(tmp_path, source=source, schema=schema, optimizer={"name": "sgd"})
    x, y = np.zeros(45, [("a", "f4", 3), ("b", "f4", 3)]), np.zeros(45, [("kind", "i8"), ("level", "f4")])
    x["a"], x["b"], y["kind"], y["level"] = X[:, :3], np.abs(X[:, 3:]).round(), CLASSES, X[:, 4]
    weights, data = bench.initialise(), bench.store(x, y)
    large = bench.train(weights, data, epochs=2)
    bench.lighten(weights)
    light = bench.train(weights, data, epochs=2)
    assert bool(bench.definition["front"]) == ("Embedding" in first)
    assert light.header["metrics"] == pytest.approx(large.header["metrics"], rel=1e-4)
    np.testing.assert_allclose(*(np.frombuffer(each.blobs["weights"], "<f4") for each in (light, large)), atol=1e-5)


BUILT_IN = builtin_jobs.JOBS | builtin_jobs.PLAIN_JOBS
QUANTITIES = builtin_jobs.several(builtin_jobs.target("b", (), 5, 2), builtin_jobs.target("a", (), 1, 30))
WHOLE = {name: job for name, job in BUILT_IN.items() if job[0] in ("mlp", "logistic")} | {
    "quantities": ("mlp", builtin_jobs.table(**QUANTITIES)),
    "unscaled_forecast": ("mlp", builtin_jobs.table(8, scaled=False, **builtin_jobs.TWO_AHEAD)),
    "forecast_from_one_row": ("logistic", builtin_jobs.table(1, **builtin_jobs.ONE_AHEAD)),
    "mask": ("logistic", builtin_jobs.arrays(4, 4, classes=[], output_shape=[4, 4], target_values=[0, 255])),
    "autoencoder": BUILT_IN["autoencoder_rows"],
}


@pytest.mark.parametrize("job", [pytest.param(name, marks=() if name == "labels" else slow) for name in WHOLE])
def test_the_dense_built_in_models_are_proved_whole(tmp_path, job):
    bench = Bench(tmp_path, WHOLE[job][0], schema={"eight_bit_images": False} | WHOLE[job][1])
    bench.lighten(bench.initialise())
    assert bench.definition["front"] is None


def test_dropout_is_seeded_and_keeps_the_mean(tmp_path):
    parts = {"layers": "L.Dropout(0.25), L.Dense(3, kernel_initializer='zeros')", "loss": "'mse'", "metrics": ""}
    bench, weights, _ = light_bench(tmp_path, SOURCE.format(**DEFAULTS | parts), {"classes": []})
    data = bench.store(np.ones((4000, 6), "float32"), np.ones((4000, 3), "float32"))
    first, again, other = (bench.train(weights, data, batch_size=4000, seed=seed).blobs for seed in (1, 1, 2))
    assert first == again != other
    kernel, bias = np.split(np.frombuffer(first["weights"], "<f4"), [18])
    np.testing.assert_allclose(kernel, bias[0], rtol=0.04)  # each is the bias's step, times the mean of a mask
    assert kernel.std() > 0


@slow
def test_cached_features_need_no_runtime_and_change_nothing(tmp_path, monkeypatch):
    layers = f"{CONVOLUTION}, L.Flatten(), L.Dropout(0.2), L.Dense(3, 'softmax')"
    bench, weights, _ = light_bench(tmp_path, SOURCE.format(**DEFAULTS | {"layers": layers}))
    plain = bench.store(X, CLASSES)
    cached = plain | {"features": str(tmp_path / "features"), "run": "one"}
    expected = bench.train(weights, plain).blobs
    assert bench.train(weights, cached).blobs == expected
    assert bench.service._learner.front()._run is None
    monkeypatch.setattr(RuntimeFront, "compute", None)
    header, blobs = bench.train(weights, cached | {"run": "two"})
    assert (header["front"], blobs) == ({"cached": True}, expected)


LIMITED = """
class Limited(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.fc = L.Dense(3, "softmax")

    def call(self, x, training=False):
        if training and self.fc.built:
            self.fc.kernel.assign(tf.clip_by_value(self.fc.kernel, -9, 9))
        return self.fc(x)

def build_model(schema):
    return Limited()
"""


@slow
def test_a_call_that_limits_a_weight_is_refused(tmp_path):
    with pytest.raises(Refusal, match=r"`call` changes .*kernel"):
        light_bench(tmp_path, LIMITED)


@pytest.mark.parametrize("kind", ["litert", "onnx"])
def test_another_version_of_the_runtime_has_other_features(monkeypatch, kind):
    first, second = (RuntimeFront(kind, __file__, []).identity for _ in range(2))
    monkeypatch.setattr("importlib.metadata.version", lambda name: "99")
    assert first == second != RuntimeFront(kind, __file__, []).identity


@slow
def test_the_same_frozen_weights_give_the_same_front(tmp_path_factory):
    source = SOURCE.format(**DEFAULTS | {"layers": f"{CONVOLUTION}, L.Flatten(), L.Dense(3, 'softmax')"})
    source = source.replace(
        "    model = K.Seq", "    K.backend.clear_session()\n    K.utils.set_random_seed(1)\n    model = K.Seq"
    )
    first, second = (light_bench(tmp_path_factory.mktemp("run"), source)[0].definition["front"] for _ in range(2))
    assert Path(first).read_bytes() == Path(second).read_bytes()


LAST = "L.Dense(3, 'softmax')"
REFUSED = [
    ({"layers": f"L.Reshape([6, 1]), L.Conv1D(2, 3, name='c'), L.Flatten(), {LAST}"}, r"'c' \(Conv1D\) trains"),
    ({"layers": f"L.GaussianNoise(1.0), {CONVOLUTION}, L.Flatten(), {LAST}"}, "comes after a layer|random numbers"),
    ({"layers": f"L.Dense(4), L.Lambda(lambda x: 2 * x), {LAST}"}, "Lambda"),
    ({"layers": f"L.Dense(4, lambda x: x * x), {LAST}"}, "activation"),
    ({"layers": f"L.Dense(4), L.ReLU(threshold=0.1), {LAST}"}, "`threshold`"),
    ({"layers": f"L.Dropout(0.5, noise_shape=[1, 6]), {LAST}"}, "`noise_shape`"),
    ({"layers": f"L.Dense(4, kernel_constraint='non_neg'), {LAST}"}, "constraint"),
    ({"layers": f"L.Dense(4, activity_regularizer='l2'), {LAST}"}, "loss of its own"),
    ({"layers": f"L.Dense(4, kernel_regularizer=R.OrthogonalRegularizer()), {LAST}"}, "regularizer"),
    ({"layers": f"L.Dense(4, dtype='mixed_bfloat16'), {LAST}"}, "mixed_bfloat16"),
    ({"loss": "K.losses.SparseCategoricalCrossentropy(ignore_class=1)"}, "`ignore_class`"),
    ({"loss": "K.losses.SparseCategoricalCrossentropy(reduction='sum')"}, "reduction"),
    ({"loss": "lambda y, p: K.losses.sparse_categorical_crossentropy(y, p)"}, "lacks the loss"),
    ({"metrics": "lambda y, p: p[:, 0]"}, "lacks the metric"),
    ({"optimizer": "O.Ftrl()"}, "optimizer Ftrl"),
    ({"optimizer": "O.Adam(use_ema=True)"}, "`use_ema`"),
    ({"optimizer": "O.Adam(gradient_accumulation_steps=2)"}, "`gradient_accumulation_steps`"),
    ({"optimizer": "O.SGD(type('Own', (S.ExponentialDecay,), {})(0.1, 1, 0.5))"}, "code of your own"),
]


@pytest.mark.parametrize(
    ("parts", "reason"), [pytest.param(*each, marks=slow if at else ()) for at, each in enumerate(REFUSED)]
)
def test_what_numpy_lacks_is_refused(tmp_path, parts, reason):
    with pytest.raises(Refusal, match=reason) as refusal:
        light_bench(tmp_path, SOURCE.format(**DEFAULTS | parts))
    assert refusal.value.code == "not_light"


@pytest.mark.parametrize(
    ("spoil", "difference"),
    [
        (lambda made: made["optimizer"].update(learning_rate=0.11), "the update|the loss in training"),
        pytest.param(lambda made: made["layers"][1].update(function="softsign"), "the outputs", marks=slow),
        pytest.param(lambda made: made["losses"][0].update(weight=1.01), "the loss", marks=slow),
        pytest.param(lambda made: made["metrics"][0].update(metric="top_k", k=2), "metric 'accuracy'", marks=slow),
    ],
)
def test_the_proof_finds_a_wrong_description(tmp_path, monkeypatch, spoil, difference):
    prove = build.prove
    monkeypatch.setattr(build, "prove", lambda learner, made, front: spoil(made) or prove(learner, made, front))
    with pytest.raises(Refusal, match=difference):
        light_bench(tmp_path, SOURCE.format(**DEFAULTS))
