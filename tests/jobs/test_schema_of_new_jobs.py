"""Several targets, forecasts and class weights, in a new run and in one that starts from it."""

import runpy
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from fleet.local.start_weights import read_start_weights
from meadow.errors import InputError
from meadow.runs.checkpoints import Checkpoints
from tests.support import ROOT

UNCHANGED = {"rounds": 1, "optimizer": "sgd", "learning_rate": 1e-12}


def write_log(name, sites="ns", states=("ok", "ok", "ok", "worn"), warmer=0):
    rows = [
        f"{warmer + 20 + np.sin(n / 5):.3f},{sites[n % len(sites)]},{n % 7}.5,{states[n % len(states)]}"
        for n in range(200)
    ]
    Path(name).write_text("\n".join(["temp,site,load,state", *rows, ""]))


def predictions(run, rows):
    return keras.tree.flatten(keras.models.load_model(run.model, compile=False)(np.array(rows, "float32")))


def test_a_dictionary_from_load_data_has_a_quantity_and_two_classes(train, tmp_path):
    shutil.copytree(ROOT / "tests/cases/multi-output", tmp_path, dirs_exist_ok=True)
    runpy.run_path("make.py")
    with np.load("data.npz") as data:
        x, y = data["x"], data["y"]
    run = train(2)
    assert [(each.name, each.classes) for each in run.frozen_schema().targets] == [("level", []), ("alarm", [0, 1])]
    assert "predicting level (a quantity), alarm (2 classes)" in run.said
    rows = np.concatenate([np.load(file) for file in tmp_path.glob("work-*/device-*/rows_test.npy")])
    found = keras.models.load_model(run.model, compile=False)(x[rows])
    metrics = run.result["metrics"]
    assert metrics["level_loss"] == pytest.approx(np.square(found["level"][:, 0] - y[rows]).mean(), rel=1e-4)
    assert metrics["alarm_accuracy"] == pytest.approx(np.mean((found["alarm"].numpy()[:, 0] > 0.5) == (y[rows] > 0)))


@pytest.mark.parametrize(
    "job, before, after",
    [
        ({"label": ["temp", "state"]}, [[0, 1, 3]], [[0, 1, 0, 3]]),
        (
            {"label": "temp", "horizon": 2, "window": 3, "ignore": "state"},
            [[[20, 0, 1, 3]] * 3],
            [[[20, 0, 1, 0, 3]] * 3],
        ),
    ],
)
def test_a_model_that_gains_a_category_predicts_as_before(train, job, before, after):
    write_log("a.csv")
    write_log("b.csv", sites="nse", warmer=5)
    first = train(1, data="a.csv", rounds=1, **job)
    second = train(1, data="b.csv", start_from=str(first.path), **job | UNCHANGED)
    for found, expected in zip(predictions(second, after), predictions(first, before), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    with pytest.raises(InputError, match="these settings are for finding anomalies"):
        train(1, data="b.csv", start_from=str(first.path), target="anomalies")


def test_class_weights_are_computed_again_in_the_earlier_order(train):
    write_log("a.csv")
    write_log("b.csv", states=("bent", "ok", "worn", "worn"))
    job = {"model": "logistic", "label": "state", "class_weight": "balanced", "rounds": 1}
    first = train(2, data="a.csv", **job)
    assert first.frozen_schema().class_weights == pytest.approx([2 / 3, 2], rel=0.1)
    schema = train(2, data="b.csv", start_from=str(first.path), **job).frozen_schema()
    assert schema.classes == ["ok", "worn", "bent"]
    assert schema.class_weights == pytest.approx([4 / 3, 2 / 3, 4 / 3], rel=0.1)


def test_a_run_with_patience_is_continued_from_its_best_round(train):
    write_log("a.csv")
    run = train(1, data="a.csv", model="logistic", label="state", rounds=2, patience=5, evaluate_every=1)
    run.update(model_round=1)
    checkpoints = Checkpoints(run.checkpoints)
    assert read_start_weights(str(run.path)).content == read_start_weights(str(checkpoints.path(1))).content
    checkpoints.path(1).unlink()
    assert read_start_weights(str(run.path)).source == run.model
