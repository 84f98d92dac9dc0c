"""Relatives of the jobs in tests/cases, and their settings together."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest

from fleet.results.predict import predict_files
from meadow.client.evaluator import score
from meadow.data.dataset import Dataset
from meadow.errors import MeadowError
from meadow.export.exporter import Exporter
from meadow.rounds.run import execute_run
from meadow.runs.checkpoints import Checkpoints
from meadow.trainer.batches import Examples
from tests.meadow.rounds.scripted import ScriptedLink
from tests.support import lines_of

HEAD = "import keras, numpy as np, tensorflow as tf\nL = keras.layers\n"


def write_model(layers, more="", compile=""):
    model = f"keras.Sequential([keras.Input(schema['input_shape']), {layers}])"
    Path("task.py").write_text(f"{HEAD}{more}\ndef build_model(schema):\n model = {model}\n {compile}\n return model\n")


@pytest.fixture
def several_labels(train):
    x = np.random.default_rng(0).normal(size=(400, 4)).astype("float32")
    np.savez("d.npz", x=x, y=(x[:, :3] > 0).astype(int))
    return {"data": "d.npz", "rounds": 2, "epochs": 5, "learning_rate": 0.05}


def test_a_built_in_model_takes_several_labels_and_a_small_board_scores_it_alike(train, several_labels):
    run = train(1, model="logistic", metrics=["accuracy", "AUC"], **several_labels)
    assert min(run.result["metrics"]["accuracy"], run.result["metrics"]["AUC"]) > 0.9
    litert = Exporter(run).litert(Checkpoints(run.checkpoints).newest()[0])
    examples = Examples(Dataset.open(run.boards["device-1"].data).files("test"))
    found = score(litert, examples, run.frozen_schema().model_dump(), 60, 32, None, logits=False)["metrics"]
    assert (found["accuracy"], found["cross_entropy"]) == pytest.approx(
        (run.result["metrics"]["accuracy"], run.result["metrics"]["loss"]), abs=1e-5
    )
    assert set(train(1, model="logistic", target="values", **several_labels).result["metrics"]) == {"loss", "mae"}


@pytest.mark.parametrize("scale, divide_by", [("1 / 255", 257), ("1 / 65535", 1)])
def test_a_model_that_scales_images_gets_16_bits_in_the_range_that_it_expects(train, logs, scale, divide_by):
    write_model(f"L.Rescaling({scale}), L.Flatten(), L.Dense(2)")
    assert train(1, model="task.py", data=str(logs / "thermal"), rounds=1).frozen_schema().divide_by == divide_by


def test_a_model_that_divides_by_its_input_is_not_taken_for_diverged(train, several_labels):
    unit = "class Unit(L.Layer):\n def call(self, x):\n  return x / tf.norm(x, axis=1, keepdims=True)"
    write_model("Unit(), L.Dense(3)", unit)
    run = train(1, model="task.py", **several_labels)
    assert run.model.exists() and "Warning" not in run.said


def test_unnamed_metrics_have_one_name_everywhere_and_pool_with_compression_and_sampling(train, several_labels):
    new_process = "keras.backend.clear_session()"  # as each device's trainer is, outside the tests
    metrics = "metrics=[keras.metrics.AUC(), keras.metrics.AUC(curve='PR')]"
    write_model("L.Dense(3, 'sigmoid')", new_process, f"model.compile('adam', 'binary_crossentropy', {metrics})")
    run = train(3, model="task.py", compression="int8", fraction=0.6, stay_up=True, **several_labels)
    assert set(run.result["metrics"]) == {"loss", "auc", "auc_1"}
    assert not any("mean_of_devices" in key for line in lines_of(run.path) for key in line)


def test_a_schedule_carries_on_after_a_resume_and_for_a_device_that_trains_alone(train, several_labels, tmp_path):
    rate = "keras.optimizers.schedules.CosineDecay(0.1, 40)"
    write_model("L.Dense(3, 'sigmoid')", compile=f"model.compile(keras.optimizers.Adam({rate}))")
    settings = {"model": "task.py", "data": "d.npz", "compare_local": True}
    whole, parted = train(1, rounds=4, **settings), train(1, rounds=2, **settings)
    parted.requeue(settings=parted.read()["settings"] | {"rounds": 4})
    execute_run(parted, ScriptedLink(parted.boards), tmp_path / "server")
    assert parted.read()["metrics"] == pytest.approx(whole.result["metrics"])
    (compared,) = json.loads(whole.alone.read_text())["devices"].values()
    assert compared["alone"] == pytest.approx(compared["federated"])


@pytest.mark.parametrize(
    "steps, outcome",
    [
        ("", 100),
        (".shuffle(9).batch(8, drop_remainder=True).map(lambda x, y: (x * 2, y)).prefetch(1)", 96),
        (".batch(8).unbatch().filter(lambda x, y: x[0] < 50)", 50),
        (".repeat()", "has no end"),
        (".map(lambda x, y: x)", "without targets"),
        (".map(lambda x, y: (x, y, y))", "does not hold pairs"),
    ],
)
def test_a_tf_data_set_is_read_batched_or_not(train, steps, outcome):
    pairs = "np.arange(100.0)[:, None] * np.ones(4), np.arange(100) % 2"
    write_model("L.Dense(2)", f"def load_data(path):\n return tf.data.Dataset.from_tensor_slices(({pairs})){steps}")
    settings = {"model": "task.py", "data": ".", "rounds": 1}
    if isinstance(outcome, str):
        with pytest.raises(MeadowError, match=outcome):
            train(1, **settings)
        return
    run = train(1, **settings)
    (holding,) = json.loads(run.devices.read_text())["devices"].values()
    assert (holding["train"] + holding["test"], run.frozen_schema().input_shape) == (outcome, [4])


def test_a_model_with_a_lambda_is_still_saved(train, several_labels):
    write_model("L.Lambda(lambda x: x * 2), L.Dense(3)")
    assert train(1, model="task.py", **several_labels).model.exists()


def test_new_characters_get_rows_of_their_own_after_from(train):
    write_model("L.Embedding(len(schema['characters']) + 1, 4), L.Flatten(), L.Dense(2)")
    words = ["".join(each) for each in np.random.default_rng(0).choice(list("mnop"), (200, 5))]
    labels = [int(word[-1] in "mn") for word in words]
    np.savez("a.npz", x=words, y=labels)
    np.savez("b.npz", x=[*words, "abbba"], y=[*labels, 0])
    first = train(1, model="task.py", data="a.npz", rounds=1)
    second = train(1, model="task.py", data="b.npz", rounds=1, learning_rate=1e-12, start_from=str(first.path))
    x = np.random.default_rng(0).integers(1, 5, (9, 5))
    assert second.frozen_schema().characters == "mnopab"
    np.testing.assert_allclose(*(keras.models.load_model(run.model)(x) for run in (first, second)), atol=1e-6)


def write_weather(count=400, zones="mn"):
    random = np.random.default_rng(0)
    pressures = random.normal(101_325, 900, count).round()
    rows = (
        f"{zones[n % len(zones)]},{each},{'storm' if each < 101_325 else 'calm'}" for n, each in enumerate(pressures)
    )
    Path("d.csv").write_text("\n".join(["zone,pressure,label", *rows, ""]))
    return {"model": "task.py", "data": "d.csv", "rounds": 2, "epochs": 5, "learning_rate": 0.03}


def test_a_table_s_model_in_mixed_precision_takes_raw_values_beyond_float16(train):
    write_model("L.Dense(8), L.Dense(2, dtype='float32')", "keras.mixed_precision.set_global_policy('mixed_float16')")
    try:
        run = train(1, **write_weather())
        outputs = keras.models.load_model(run.model)(np.array([[1, 0, 99_000], [1, 0, 103_000]], "float32"))
        Exporter(run).export("keras")
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert np.argmax(outputs, 1).tolist() == [1, 0]


def test_a_model_that_cannot_grow_without_changing_its_answers_is_refused(train):
    write_model("L.Reshape((-1, 1)), L.Conv1D(4, 3, padding='same'), L.Flatten(), L.Dense(2)")
    first = train(1, **write_weather())
    with pytest.raises(MeadowError, match="would give other answers"):
        train(1, start_from=str(first.path), **write_weather(zones="mnz"))


def test_one_output_with_a_regression_loss_is_read_as_the_class_s_number(train):
    write_model("L.Dense(1)", compile="model.compile('adam', 'mse')")
    run = train(1, **write_weather())
    cells = json.loads(run.confusion.read_text())["cells"]
    assert sum(count for true, said, count in cells if true == said) > 0.9 * sum(count for *_, count in cells)
    predictions, _ = predict_files(str(run.path), [Path("d.csv")])
    labels = [line.split(",")[-1] for line in Path("d.csv").read_text().split()[1:]]
    assert np.mean([each["class"] == label for each, label in zip(predictions, labels, strict=True)]) > 0.9


@pytest.mark.parametrize("loss", ["'kl_divergence'", "'mse'", "lambda y, p: -tf.reduce_sum(y * tf.math.log(p), -1)"])
def test_a_loss_that_needs_one_hot_labels_gets_them(train, loss):
    write_model("L.Dense(2, 'softmax')", compile=f"model.compile('adam', {loss})")
    assert train(1, **write_weather()).result["metrics"]["accuracy"] > 0.9


@pytest.mark.parametrize("call", ["self.last(x) + self.k * tf.random.normal([1])", "tf.minimum(self.last(x), self.k)"])
def test_an_argument_that_saving_loses_is_found_though_few_outputs_show_it(train, several_labels, call):
    Path("task.py").write_text(f"""{HEAD}
class Net(keras.Model):
    def __init__(self, k=50, **options):
        super().__init__(**options)
        self.k, self.last = k, L.Dense(3)
    def call(self, x):
        return {call}
def build_model():
    return Net(k=99)
""")
    assert not train(1, model="task.py", **several_labels).model.exists()


def test_gradients_reach_fedprox_by_either_call_and_another_optimizer_is_refused(train, several_labels):
    def trained(applying):
        Path("task.py").write_text(f"""{HEAD}
class Net(keras.Sequential):
    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = self.compute_loss(y=data[1], y_pred=self(data[0]))
        gradients, weights = tape.gradient(loss, self.trainable_weights), self.trainable_weights
        {applying}
        return {{"loss": loss}}
def build_model():
    model = Net([keras.Input((4,)), L.Dense(3)])
    model.other = keras.optimizers.SGD()
    model.other.build(model.trainable_weights)
    return model
""")
        run = train(1, model="task.py", strategy={"name": "fedprox", "mu": 10}, **several_labels)
        return Checkpoints(run.checkpoints).newest()[0].weights

    calls = ("self.optimizer.apply(gradients, weights)", "self.optimizer.apply_gradients(zip(gradients, weights))")
    np.testing.assert_allclose(*map(trained, calls))
    with pytest.raises(MeadowError, match="train_step keeps them from"):
        trained("self.other.apply(gradients, weights)")
