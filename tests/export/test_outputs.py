"""Exports with several outputs, or with several targets in one."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from meadow.export import check
from meadow.export.checkpoint_choice import choose_checkpoint
from meadow.export.exporter import Exporter
from meadow.export.runtimes import LiteModel, open_model
from meadow.runs.folder import RunFolder
from meadow.trainer.inputs import table_scale
from tests.export.training import train_in

TARGETS = ["wear", "pressure", "fault"]  # not sorted, as Keras and the converter would have them
FORMATS = ["keras", "savedmodel", "onnx", "litert", "litert --quantize=float16", "litert --quantize=int8"]
ROWS = np.random.RandomState(1).uniform(-1, 1, (40, 2)).astype("float32")


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("mixed"), np.random.RandomState(0).randn(300, 2)
    lines = [f"{a},{b},{'low' if a < 0 else 'high'},{1e5 + 10 * a},{'yes' if b > 0 else 'no'}" for a, b in x]
    (folder / "log.csv").write_text("\n".join(["a,b,wear,pressure,fault", *lines]))
    return train_in(folder, data="log.csv", label=json.dumps(TARGETS), rounds=1, epochs=3)


def keras_says(run, inputs):
    import keras

    return keras.models.load_model(run.model).predict_on_batch(inputs)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_outputs_in_the_targets_order(fleet, mixed, format):
    result = fleet("export", mixed.path, "--format", *format.split(), "--json")
    folder, expected = Path(result["folder"]), keras_says(mixed, ROWS)
    described = json.loads((folder / "meadow.json").read_text())["outputs"]
    assert [(each["place"], each["name"], each["shape"]) for each in described] == [
        (0, "wear", [2]),
        (1, "pressure", [1]),
        (2, "fault", [2]),
    ]
    close = 0.1 if result["quantize"] else 1e-4
    for name, found in zip(TARGETS, open_model(folder).predict_all([ROWS]), strict=True):
        np.testing.assert_allclose(found, expected[name], rtol=2e-6, atol=close * (10 if name == "pressure" else 1))
    assert [each["name"] for each in result["checked"]] == TARGETS
    assert check.check(folder)["runtime"] == result["runtime"]


def test_a_large_quantity_does_not_hide_a_wrong_probability(fleet, mixed, tmp_path, monkeypatch):
    fleet("export", mixed.path, "--format=litert", "--out", tmp_path / "out")
    right = LiteModel.outputs
    monkeypatch.setattr(LiteModel, "outputs", lambda *given: [*right(*given)[:2], right(*given)[2] + 0.01])
    with pytest.raises(SystemExit, match=r"the output 'fault' differs from Keras by 0\.01,"):
        check.check(tmp_path / "out")
    said = fleet("export", mixed.path, "--format=litert", "--out", tmp_path / "wrong", status=1)
    assert "the output 'fault' differs" in " ".join(said.split())
    assert not (tmp_path / "wrong").exists()


def test_keras_and_the_model_for_evaluating_devices_keep_that_order(mixed):
    mean, deviation = table_scale(mixed.frozen_schema().model_dump())
    checkpoint, expected = choose_checkpoint(mixed, "final"), keras_says(mixed, ROWS)
    with closing(Exporter(mixed)) as exporter:
        lite = LiteModel(exporter.litert(checkpoint)).predict_all([(ROWS - mean) / deviation])
        for outputs in (lite, exporter.predict_outputs(checkpoint, [ROWS])):
            for name, found in zip(TARGETS, outputs, strict=True):
                np.testing.assert_allclose(found, expected[name], rtol=2e-6, atol=1e-5)


def test_a_forecast_in_int8_keeps_a_small_column_beside_a_large_one(fleet, tmp_path):
    steps = np.arange(400) / 7
    columns = np.stack([1e5 + 10 * np.sin(steps), 0.02 + 0.001 * np.cos(steps)], 1)
    np.savetxt(tmp_path / "log.csv", columns, delimiter=",", header="pressure,gap", comments="")
    run = train_in(tmp_path, data="log.csv", label="[pressure, gap]", horizon=2, window=8, rounds=1)
    result = fleet("export", run.path, "--format=litert", "--quantize=int8", "--json")
    windows = np.stack([columns[at : at + 8] for at in range(50)]).astype("float32")
    [found] = open_model(Path(result["folder"])).predict_all([windows])
    assert (np.abs(found - keras_says(run, windows)).max(0) < [0.5, 0.00005]).all()
    assert [each["tolerance"] < most for each, most in zip(result["checked"], (10, 0.001), strict=True)] == [True] * 2


def test_the_model_stands_in_for_a_lost_checkpoint_that_is_not_the_newest(fleet, mixed, tmp_path):
    run = RunFolder(shutil.copytree(mixed.path, tmp_path / "run"))
    (run.checkpoints / "round-000001.npz").rename(run.checkpoints / "round-000002.npz")  # as `patience` leaves one
    result = fleet("export", run.path, "--format=litert", "--json")
    found = open_model(Path(result["folder"])).predict_all([ROWS])
    assert result["round"] == 1
    np.testing.assert_allclose(found[2], keras_says(mixed, ROWS)["fault"], atol=1e-5)


LISTED = """
import keras
import numpy as np

def load_data(path):
    x = np.random.RandomState(0).randn(60, 2)
    return x, {"wear": x[:, 0] > 0, "fault": x[:, 1] > 0}

def build_model():
    given = keras.Input((2,))
    return keras.Model(given, [keras.layers.Dense(2, "softmax", name=name)(given) for name in ("fault", "wear")])
"""


def test_a_list_of_outputs_is_matched_to_the_targets_by_name(fleet, tmp_path):
    (tmp_path / "task.py").write_text(LISTED)
    run = train_in(tmp_path, model="task.py", data="task.py", rounds=1)
    fault, wear = keras_says(run, ROWS)
    for format in ("keras", "litert"):
        folder = Path(fleet("export", run.path, "--format", format, "--json")["folder"])
        np.testing.assert_allclose(open_model(folder).predict_all([ROWS]), [wear, fault], atol=1e-5)
