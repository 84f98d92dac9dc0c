"""`--from`, `export` and `predict` on a run that has kept little more than its model.keras."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from fleet.local.start_weights import read_start_weights
from meadow.export.runtimes import open_model
from tests.export.training import train_in

OWN_LAYER = """
import keras

class Double(keras.layers.Layer):
    def call(self, x):
        return 2 * x

def build_model(schema):
    return keras.Sequential([keras.Input(schema["input_shape"]), Double(), keras.layers.Dense(2)])
"""


def without(run, folder, *names):
    shutil.copytree(run.path, folder, ignore=shutil.ignore_patterns("exports", *names))
    return folder


def exported_outputs(fleet, named, inputs):
    result = fleet("export", named, "--format=litert", "--json")
    return result["round"], open_model(Path(result["folder"])).predict([inputs])


@pytest.mark.parametrize("lost, number", [("round-000003.npz", 3), ("schema.json", 3), ("[!m]*", None)])
def test_an_export_predicts_as_plain_keras_does_from_the_model_file(fleet, cnn, tmp_path, lost, number):
    import keras

    images = np.random.RandomState(0).rand(4, 12, 12, 3).astype("float32")
    found = exported_outputs(fleet, without(cnn, tmp_path / "run", lost), images)
    assert found[0] == number
    np.testing.assert_allclose(found[1], keras.models.load_model(cnn.model)(images), atol=1e-5)
    assert (tmp_path / "run/exports/litert/model.tflite").is_file()


def test_from_and_predict_take_the_final_weights_and_not_an_older_checkpoints(fleet, cnn, tmp_path):
    assert read_start_weights(str(cnn.path)).file_name == "start.npz"
    for number, lost in enumerate(["round-000003.npz", "checkpoints", "[!m]*"]):
        assert read_start_weights(str(without(cnn, tmp_path / str(number), lost))).content == cnn.model.read_bytes()
    photo = cnn.path.parent / "photos/red/0.jpg"
    outputs = [fleet("predict", run, photo, "--json")["predictions"][0]["output"] for run in (cnn.path, tmp_path / "0")]
    np.testing.assert_allclose(*outputs, atol=1e-5)


def test_a_table_keeps_its_scaling_and_a_layer_of_the_users_own(fleet, tmp_path):
    rows = np.random.RandomState(0).normal([100, -5], [20, 0.1], (60, 2))
    lines = [f"{a},{b},{'yes' if a > 100 else 'no'}" for a, b in rows]
    (tmp_path / "data.csv").write_text("\n".join(["a,b,label", *lines]))
    (tmp_path / "task.py").write_text(OWN_LAYER)
    job = {"data": tmp_path / "data.csv", "model": tmp_path / "task.py", "label": "label", "rounds": 1}
    run = train_in(tmp_path, 1, **job)
    lost = without(run, tmp_path / "lost", "checkpoints")
    np.testing.assert_allclose(exported_outputs(fleet, lost, rows)[1], exported_outputs(fleet, run.path, rows)[1])

    (tmp_path / "next").mkdir()
    started = train_in(tmp_path / "next", 1, start_from=str(lost), **job)
    with np.load(started.initial) as initial, np.load(run.checkpoints / "round-000001.npz") as final:
        np.testing.assert_array_equal(initial["weights"], final["weights"])
