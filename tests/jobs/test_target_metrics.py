"""Whole runs with several targets, forecasts, anomalies and class weights, checked against the saved model."""

import json
import runpy
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from meadow.client.evaluator import score
from meadow.data.dataset import Dataset
from meadow.export.exporter import Exporter
from meadow.runs.checkpoints import Checkpoints
from meadow.trainer.batches import Examples
from tests.support import ROOT

RANDOM = np.random.default_rng(0)
X = RANDOM.normal([5, -20], [1, 10], (260, 2)).round(3)
PRICE, KIND = (1000 * X[:, 0] + RANDOM.normal(0, 50, 260)).round(1), np.digitize(X[:, 1], [-25, -12])
TEST = slice(200, None)


def write_tables(**columns):
    Path("data").mkdir()
    for name, rows in (("train", slice(200)), ("test", TEST)):
        lines = [",".join(map(str, row)) for row in zip(*(each[rows] for each in columns.values()), strict=True)]
        Path(f"data/{name}.csv").write_text("\n".join([",".join(columns), *lines]))


def run_case(train, name, devices, **settings):
    shutil.copytree(ROOT / "tests/cases" / name, ".", dirs_exist_ok=True)
    runpy.run_path("make.py")
    return train(devices, model="task.py", **settings)


def on_a_small_board(run):
    """Return the metrics that LiteRT gives on the test data of a run with one device."""
    litert = Exporter(run).litert(Checkpoints(run.checkpoints).newest()[0])
    (board,) = run.boards.values()
    examples = Examples(Dataset.open(board.data).files("test"))
    return score(litert, examples, run.frozen_schema().model_dump(), 60, 32, None, False)["metrics"]


def test_the_multi_output_case_trains_and_a_small_board_scores_it_alike(train):
    run = run_case(train, "multi-output", 1, data="data.npz", rounds=2, epochs=3, learning_rate=0.05)
    metrics, small = run.result["metrics"], on_a_small_board(run)
    assert metrics.keys() == {"loss", "level_loss", "level_mae", "alarm_loss", "alarm_accuracy"}
    assert metrics["level_mae"] < 0.3 and metrics["alarm_accuracy"] > 0.85
    assert keras.models.load_model(run.model)(np.zeros((1, 4))).keys() == {"level", "alarm"}
    same = {"level_mse": "level_loss", "alarm_cross_entropy": "alarm_loss"}
    assert small == pytest.approx({name: metrics[same.get(name, name)] for name in small}, 1e-3)


def test_the_csv_autoencoder_case_trains_and_a_small_board_scores_it_alike(train):
    run = run_case(
        train, "csv-autoencoder", 1, data="data.csv", target="anomalies", rounds=2, epochs=10, learning_rate=0.05
    )
    metrics = run.result["metrics"]
    assert metrics["loss"] < 0.01  # the three columns lie in a plane
    assert on_a_small_board(run) == pytest.approx({"mse": metrics["loss"], "mae": metrics["mae"]}, 1e-2)


def test_a_saved_model_with_two_outputs_pools_exactly_and_is_saved_with_its_scaling(train):
    write_tables(a=X[:, 0], b=X[:, 1], price=PRICE, kind=np.array(["high", "low", "mid"])[KIND])
    x = keras.Input((2,))
    outputs = [keras.layers.Dense(3, "softmax", name="kind")(x), keras.layers.Dense(1, name="price")(x)]
    model = keras.Model(x, outputs)
    model.compile("adam", {"price": "mae", "kind": "sparse_categorical_crossentropy"}, {"price": 0.01, "kind": 2.0})
    model.save("two.keras")
    run = train(3, model="two.keras", data="data", label=["price", "kind"], rounds=1, batch_size=7)
    kind, price = keras.models.load_model(run.model).predict(X[TEST], verbose=0)
    errors, right = price[:, 0] - PRICE[TEST], (kind.argmax(1) == KIND[TEST]).mean()
    mae, kind_loss = np.abs(errors).mean(), -np.log(kind[np.arange(60), KIND[TEST]]).mean()
    expected = {"price_loss": mae, "price_mae": mae, "kind_loss": kind_loss, "kind_accuracy": right}
    assert run.result["metrics"] == pytest.approx(expected | {"loss": 0.01 * mae + 2 * kind_loss}, 1e-4)
    assert not run.result.get("mean_of_devices")
    baseline, rmse, commonest = (
        json.loads(run.baseline.read_text()),
        np.sqrt(np.square(errors).mean()),
        np.bincount(KIND[TEST]).max() / 60,
    )
    found = [baseline["outputs"][name][key] for name in ("price", "kind") for key in ("model", "trivial")]
    assert found == pytest.approx([rmse, PRICE[TEST].std(), right, commonest], 1e-4)
    relative = (rmse / PRICE[TEST].std() + (1 - right) / (1 - commonest)) / 2
    assert (baseline["metric"], baseline["model"], baseline["trivial"]) == (
        "relative_error",
        pytest.approx(relative, 1e-4),
        1,
    )


@pytest.mark.parametrize("labels", [["Level"], ["flow", "level"]])
def test_a_forecast_is_compared_with_same_as_now(train, labels):
    series = {"level": np.sin(np.arange(260) / 3).round(4), "flow": X[:, 1]}
    write_tables(**series)
    run = train(1, model="logistic", data="data", label=labels, horizon=2, window=4, rounds=1, learning_rate=0.05)
    table = np.stack(list(series.values()), 1)[TEST]
    windows = np.stack([table[end - 4 : end] for end in range(4, 59)])
    predicted, baseline = (
        keras.models.load_model(run.model).predict(windows, verbose=0),
        json.loads(run.baseline.read_text()),
    )
    schema, small, scores = run.frozen_schema(), on_a_small_board(run), []
    for at, (label, found) in enumerate(zip(labels, baseline["outputs"].values(), strict=True)):
        values = series[label.lower()][TEST]
        errors = np.array([predicted[:, at] - values[5:], values[3:-2] - values[5:]])
        assert [found["model"], found["trivial"]] == pytest.approx(np.abs(errors).mean(1), 1e-4)
        assert list(found["rmse"].values()) == pytest.approx(np.sqrt(np.square(errors).mean(1)), 1e-4)
        name = f"{label}_mae" if schema.targets else "mae"
        assert [run.result["metrics"][name], small[name]] == pytest.approx([found["model"]] * 2, 1e-3)
        scores.append(np.abs(errors).mean(1) / (schema.targets[at].target_deviation if schema.targets else 1))
    assert (baseline["metric"], baseline["trivial_kind"]) == ("mae", "same_as_now")
    assert [baseline["model"], baseline["trivial"]] == pytest.approx(np.mean(scores, 0), 1e-4)


def test_recall_is_by_class_and_leaves_out_a_class_without_test_examples(train):
    names = np.array(["high", "low", "mid"])[KIND]
    names[:3] = "odd"
    write_tables(a=X[:, 0], b=X[:, 1], label=names)
    run = train(2, model="logistic", data="data", class_weight="balanced", rounds=1, epochs=3, learning_rate=0.1)
    chosen = keras.models.load_model(run.model).predict(X[TEST], verbose=0).argmax(1)
    expected = {name: (chosen[KIND[TEST] == at] == at).mean() for at, name in enumerate(["high", "low", "mid"])}
    assert run.result["recall"] == pytest.approx(expected)
