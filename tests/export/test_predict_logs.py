"""`predict` and an export's description treat a log as training did."""

import gzip
import json
import shutil

import keras
import numpy as np
import pytest
from PIL import Image

from tests.export.training import train_in


@pytest.fixture
def trained(logs, tmp_path):
    return lambda name, **settings: train_in(
        tmp_path, data=str(logs / name), **{"model": "mlp", "rounds": 1} | settings
    )


@pytest.fixture
def outputs(fleet, tmp_path):
    def predict(model, content, name="new.csv", *options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        found = fleet("predict", model, tmp_path / name, "--json", *options)["predictions"]
        return {int(each["input"].rpartition(":")[2]): each["output"] for each in found}

    return predict


def test_gaps_and_wild_values_are_mended_as_the_export_describes(fleet, trained, outputs, tmp_path):
    run = trained("sentinel.csv")
    fleet("export", run.path, "--format=litert", "--out", tmp_path / "out")
    (described,) = json.loads((tmp_path / "out/meadow.json").read_text())["inputs"]
    raw = np.array([[0.5, described["fill"]["temp"], 44], [described["clip"]["level"][1], 21, 44]])
    expected = keras.models.load_model(run.model)(raw)
    text = "level,temp,hum\n0.5,N/A,44\n4294967295,21,44\n"
    lines = '{"level": 0.5, "hum": 44}\n{"level": 4294967295, "temp": 21, "hum": 44}\n{"level": 0.'
    for model in (run.path, shutil.copy(run.model, tmp_path / "lone.keras"), tmp_path / "out"):
        np.testing.assert_allclose(list(outputs(model, text).values()), expected, atol=1e-4)
    for form in (
        (gzip.compress(text.encode()), "n.csv.gz"),
        (lines, "n.jsonl"),
        (text.encode("utf-16"), "n.txt", "--encoding=utf-16"),
    ):
        np.testing.assert_allclose(list(outputs(tmp_path / "out", *form).values()), expected, atol=1e-4)


def test_windows_follow_the_time_and_short_gaps_are_carried_forward(trained, outputs):
    run = trained("day_gaps.csv", window=3)
    rows = ["10:00:00,21,41", "10:00:01,22,", "10:00:02,23,43", "11:00:00,24,44"]
    found = outputs(run.path, "\n".join(["time,temp,hum", *reversed(rows)]))
    assert list(found) == [3]
    np.testing.assert_allclose(
        [found[3]], keras.models.load_model(run.model)(np.array([[[21, 41], [22, 41], [23, 43]]])), atol=1e-5
    )


def test_a_run_that_drops_rows_predicts_nothing_for_them(trained, outputs):
    assert list(outputs(trained("clean.csv", missing="drop").path, "temp,hum\n21,\n22,44\n")) == [3]


def test_a_thermal_camera_is_learnt_and_its_model_takes_the_16_bit_values(fleet, trained, logs, tmp_path):
    run = trained("thermal", model="logistic", rounds=3, epochs=5)
    assert run.read()["metrics"]["accuracy"] == 1
    file = logs / "thermal/person/3.png"
    pixels = np.asarray(Image.open(file))[None, ..., None] / run.frozen_schema().divide_by
    expected = keras.models.load_model(run.model)(pixels)
    for format in ("litert", "onnx", "keras"):
        fleet("export", run.path, f"--format={format}")
        (found,) = fleet("predict", run.exports / format, file, "--json")["predictions"]
        np.testing.assert_allclose([found["output"]], expected, atol=1e-4)
