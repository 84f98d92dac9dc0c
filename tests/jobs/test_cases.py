"""The small jobs in tests/cases, each with its right result. Results are checked against plain Keras or NumPy."""

import json
import runpy
import shutil

import keras
import numpy as np
import pytest

from fleet.cli.ending import last_lines
from meadow.errors import InputError
from meadow.export.exporter import Exporter
from meadow.export.runtimes import open_model
from tests.support import ROOT, lines_of


@pytest.fixture
def case(train, tmp_path):
    def run(name, devices=1, **settings):
        shutil.copytree(ROOT / "tests/cases" / name, tmp_path, dirs_exist_ok=True)
        runpy.run_path("make.py")
        return train(devices, **settings)

    yield run
    keras.mixed_precision.set_global_policy("float32")


def held_out():
    with np.load("data.npz") as data:
        return data["x_test"], data["y_test"]


def export(run, format, **options):
    result = Exporter(run).export(format, **options)
    return open_model(run.exports / format), result


def test_pooled_metrics(case):
    run = case("pooled-metrics", 2)
    table = np.loadtxt("data/test.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3, 4), dtype="float32")
    p, y = keras.models.load_model(run.model, compile=False)(table[:, :3]).numpy()[:, 0], table[:, 3] == 1
    said, hits = p > 0.5, ((p > 0.5) & y).sum()
    found = dict(run.result["metrics"])
    assert found.pop("auc") == pytest.approx((p[y][:, None] > p[~y]).mean(), abs=2e-3)  # Keras has 200 thresholds
    assert found.pop("recall_at") == pytest.approx([(p[y] > least).mean() for least in (0.1, 0.99)])
    assert found == pytest.approx(
        {
            "loss": -np.log(np.where(y, p, 1 - p)).mean(),
            "accuracy": (said == y).mean(),
            "precision": hits / said.sum(),
            "recall": hits / y.sum(),
            "f1": 2 * hits / (said.sum() + y.sum()),
            "tp": hits,
            "fp": (said & ~y).sum(),
            "rmse": np.sqrt(np.square(p - y).mean()),
            "r2": 1 - np.square(p - y).mean() / y.var(),
        },
        abs=1e-5,
    )
    last = lines_of(run.path)[-1]
    assert last["train_metrics"]["tp"] == sum(each["train"]["metrics"]["tp"] for each in last["devices"].values())
    assert "mean_of_devices" not in run.result
    assert "recall_at [" in next(last_lines(run))


def test_run_to_failure_holdout(case):
    (holding,) = json.loads(case("run-to-failure-holdout").devices.read_text())["devices"].values()
    assert 0 < dict(holding["labels"])[1] - dict(holding["train_labels"])[1] < dict(holding["train_labels"])[1]


@pytest.mark.parametrize(
    "name, problem",
    [("subclassed-defaults", "once loaded, it gives other outputs"), ("subclassed-model", "cannot save and load")],
)
def test_a_model_that_keras_cannot_save_ends_with_weights_and_exports(case, train, name, problem):
    run = case(name)
    assert run.said.count(problem) == 1
    assert run.said.index(problem) < run.said.index("test examples of shape")
    assert not run.model.exists()
    assert list(last_lines(run))[-1].endswith("model.weights.h5")
    (x, y), model = held_out(), runpy.run_path("task.py")["build_model"](None)
    model(x)
    model.load_weights(run.weights)
    for predicted in (model(x).numpy(), export(run, "litert")[0].predict([x])):
        assert np.abs(predicted[:, 0] - y).mean() == pytest.approx(run.result["metrics"]["mae"], abs=1e-5)
    again = train(1, start_from=str(run.weights), rounds=1, learning_rate=1e-9)
    assert again.result["metrics"] == pytest.approx(run.result["metrics"], abs=1e-5)


@pytest.mark.parametrize("loss", ["binary_crossentropy", None])
def test_multi_label(case, loss):
    run = case("multi-label", loss=loss)
    x, y = held_out()
    p = keras.models.load_model(run.model)(x).numpy()
    by_label = {"accuracy": ((p > 0.5) == y).mean(), "loss": -np.log(np.where(y, p, 1 - p)).mean()}
    assert run.result["metrics"] == pytest.approx(by_label, abs=1e-5)
    assert by_label["accuracy"] > 0.95
    trivial = np.maximum(y.mean(0), 1 - y.mean(0)).mean()
    assert json.loads(run.baseline.read_text())["trivial"] == pytest.approx(trivial)


def test_augment_before_rescale(case, train):
    run = case("augment-before-rescale")
    assert run.result["metrics"] == pytest.approx(train(1, scale="none").result["metrics"])
    assert run.result["metrics"]["accuracy"] > 0.6  # of three classes


@pytest.mark.parametrize("devices, settings", [(1, {}), (1, {"strategy": "fedprox"}), (2, {"epochs": 2})])
def test_lr_schedule(case, devices, settings):
    run = case("lr-schedule", devices, **settings)
    first, second, third = (line["metrics"]["loss"] for line in lines_of(run.path))
    assert first == pytest.approx(second) == pytest.approx(third)
    assert type(keras.models.load_model(run.model).optimizer._learning_rate).__name__ == "PiecewiseConstantDecay"


def test_adamw_ema(case):
    run, model = case("adamw-ema"), runpy.run_path("task.py")["build_model"](None)
    with np.load("data.npz") as data:
        model.fit(data["x_train"], data["y_train"], batch_size=400, epochs=20, verbose=0)
    np.testing.assert_allclose(keras.models.load_model(run.model).get_weights()[0], model.get_weights()[0], atol=1e-5)


def test_vae_train_step(case):
    run = case("vae-train-step", 2)
    assert "has its own train_step and no test_step" in run.said
    for line in lines_of(run.path):
        assert line["metrics"] == {}
        assert line["train_metrics"]["loss"] > line["train_metrics"]["kl_loss"] > 0


def test_cmapss_rul(case, train):
    run = case("cmapss-rul", 2)
    assert (run.frozen_schema().classes, set(run.result["metrics"])) == ([], {"loss", "mae"})
    assert "taken for a quantity. For classes, set training.target to classes" in run.said
    baseline = json.loads(run.baseline.read_text())
    assert baseline["model"] == pytest.approx(run.result["metrics"]["loss"] ** 0.5, rel=1e-4)
    assert baseline["model"] < baseline["trivial"] / 2
    assert len(train(1, target="classes", rounds=1).frozen_schema().classes) == 281


def test_missing_cells(case, train):
    run = case("missing-cells", 2)
    table = np.genfromtxt("data.csv", delimiter=",", skip_header=1)
    gaps = table[np.isnan(table[:, 1]), 2]
    by_class = f"{(gaps == 0).sum()} of class 0, {(gaps == 1).sum()} of class 1"
    assert f"{len(gaps)} of 2,000 examples have a missing value: {by_class}" in run.said
    assert sum(each["train"] + each["test"] for each in json.loads(run.devices.read_text())["devices"].values()) == 2000
    assert f"{len(gaps)} of 2,000 examples were lost: {by_class}" in train(1, missing="drop", rounds=1).said


def test_named_metrics(case):
    run = case("named-metrics", 2, data="data.csv")
    cells = {(true, said): count for true, said, count in json.loads(run.confusion.read_text())["cells"]}
    assert run.result["metrics"]["Recall"] == pytest.approx(cells[1, 1] / (cells[1, 1] + cells.get((1, 0), 0)))
    assert run.result["metrics"]["AUC"] > 0.95
    assert "mean_of_devices" not in run.result


@pytest.mark.parametrize("format", ["litert", "onnx", "savedmodel", "keras"])
def test_mixed_float16(case, format):
    run = case("mixed-float16")
    x = held_out()[0] / 255
    np.testing.assert_allclose(export(run, format)[0].predict([x]), keras.models.load_model(run.model)(x), atol=5e-3)


def test_onnx_normalization(case):
    run, x = case("onnx-normalization", 2), np.random.default_rng(0).uniform(0, 255, (5, 12, 12, 3))
    expected = keras.models.load_model(run.model)(x, training=False)
    np.testing.assert_allclose(export(run, "onnx")[0].predict([x]), expected, atol=1e-4)


def test_keyword_litert(case):
    run = case("keyword-litert")
    x = np.load("data.npz")["x"][:6] * np.logspace(-2, 0, 6)[:, None]  # a quiet example beside a loud one
    model, (converted, result) = keras.models.load_model(run.model), export(run, "litert")
    np.testing.assert_allclose(converted.predict([x]), model.predict(x, batch_size=1, verbose=0), atol=1e-3)
    assert "one example at a time" in result["notes"][0]


@pytest.mark.parametrize("file", ["old.keras", "old.json", "old.h5"])
def test_keras2_files(case, file):
    import h5py

    run = case("keras2-files", model=file, learning_rate=1e-9, rounds=1)
    assert set(run.result["metrics"]) == {"loss", "accuracy"}
    with h5py.File("old.h5") as stored:
        kernel = stored["model_weights/dense/dense/kernel:0"][:]
    assert np.allclose(keras.models.load_model(run.model).layers[-1].kernel, kernel, atol=1e-6) == (file != "old.json")


def test_tf_data_loader(case):
    (holding,) = json.loads(case("tf-data-loader").devices.read_text())["devices"].values()
    assert (holding["train"], holding["test"]) == (320, 80)


@pytest.mark.parametrize(
    "name, problem",
    [
        ("text-vectorization", "text reaches a model as numbers"),
        ("stateful-lstm", "stateful layers cannot be federated by shuffled batches"),
    ],
)
def test_what_cannot_work_is_refused_before_round_1(case, name, problem):
    with pytest.raises(Exception, match=problem) as refused:
        case(name)
    assert refused.value.exit_status == InputError("", "").exit_status
