import json
import shutil
import subprocess
import sys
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

PIXELS = np.random.RandomState(1).rand(35, 12, 12, 3).astype("float32")


def keras_says(run, inputs):
    import keras

    return np.asarray(keras.models.load_model(run.model)(inputs))


@pytest.fixture
def moved(cnn, tmp_path):
    """As a fleet's run, whose data is elsewhere."""
    run = RunFolder(shutil.copytree(cnn.path, tmp_path / "run", ignore=shutil.ignore_patterns("exports")))
    run.update(local=None, server_data=str(tmp_path / "elsewhere"))
    return run


@pytest.mark.parametrize(
    "format, file, runtime",
    [
        ("keras", "model.keras", "Keras"),
        ("savedmodel", "saved_model", "TensorFlow"),
        ("litert", "model.tflite", "LiteRT"),
        ("onnx", "model.onnx", "ONNX Runtime"),
    ],
)
def test_the_cnn_gives_what_keras_does_in_every_format(fleet, cnn, format, file, runtime):
    result = fleet("export", cnn.path, "--format", format, "--layers", "--json")
    folder = cnn.path / "exports" / format
    assert {entry.name for entry in folder.iterdir()} == {file, "meadow.json", "sample.npz"}
    assert result["runtime"].startswith(runtime)
    assert result["difference"] <= result["tolerance"] == 1e-4
    assert (result["agreement"], result["examples"], result["round"]) == (1, 36, 3)
    assert [layer["diverges"] for layer in result["layers"]] == [False] * 7
    np.testing.assert_allclose(open_model(folder).predict([PIXELS]), keras_says(cnn, PIXELS), atol=1e-4)
    assert check.check(folder)["difference"] < 1e-4
    manifest = json.loads((folder / "meadow.json").read_text())
    assert manifest["classes"] == ["blue", "green", "red"]
    assert [(each["shape"], each["divide_by"]) for each in manifest["inputs"]] == [([12, 12, 3], 255)]


@pytest.mark.parametrize("quantize, bytes_a_weight", [("float16", 2), ("int8", 1)])
def test_quantizing_shrinks_the_model_and_keeps_its_predictions(fleet, cnn, quantize, bytes_a_weight):
    result = fleet("export", cnn.path, "--format=litert", "--quantize", quantize, "--json")
    assert result["bytes"] < bytes_a_weight * choose_checkpoint(cnn, "final").weights.size + 8000
    assert result["difference"] > 0 and result["agreement"] == 1
    assert check.check(cnn.path / "exports" / f"litert-{quantize}")["runtime"].startswith("LiteRT")


@pytest.mark.parametrize("options", [["--format=onnx"], ["--format=litert", "--quantize=int8"], ["--format=keras"]])
def test_a_model_of_a_table_takes_raw_values_even_when_quantized(fleet, sensors, options):
    result = fleet("export", sensors.path, *options, "--json")
    mean, deviation = table_scale(sensors.frozen_schema().model_dump())
    raw = (mean + deviation * np.random.RandomState(0).uniform(0, 1, (20, 8, len(mean)))).astype("float32")
    assert raw.max() > np.finfo("float16").max
    found = open_model(Path(result["folder"])).predict([raw])
    np.testing.assert_allclose(found, keras_says(sensors, raw), atol=result["tolerance"])


def test_the_model_for_evaluating_devices_takes_what_the_trainer_feeds(sensors):
    mean, deviation = table_scale(sensors.frozen_schema().model_dump())
    scaled = np.random.RandomState(0).randn(5, 8, len(mean))
    with closing(Exporter(sensors)) as exporter:
        first, last = (LiteModel(exporter.litert(choose_checkpoint(sensors, n))).predict([scaled]) for n in (1, 2))
    np.testing.assert_allclose(last, keras_says(sensors, scaled * deviation + mean), atol=1e-4)
    assert np.abs(first - last).max() > 1e-3


def test_without_the_data_inputs_are_made_up_and_int8_asks_for_some(fleet, moved, cnn):
    assert "32 made-up inputs" in fleet("export", moved.path, "--format=litert")
    int8 = ["export", moved.path, "--format=litert", "--quantize=int8"]
    assert "Give --data" in fleet(*int8, status=2)
    assert "12 examples from" in fleet(*int8, "--data", cnn.path.parent / "photos/red")


def test_any_kept_round_of_an_unfinished_run_can_be_exported(fleet, moved):
    moved.update(status="failed", best_round=1)
    moved.model.unlink()
    (moved.checkpoints / "round-000003.npz").write_bytes(b"cut")
    final, best = (fleet("export", moved.path, "--round", which, "--json") for which in ("final", "best"))
    assert (final["round"], best["round"], Path(best["folder"]).name) == (2, 1, "keras-round-1")
    outputs = [open_model(Path(each["folder"])).predict([PIXELS]) for each in (final, best)]
    assert not np.allclose(*outputs, atol=1e-3)


@pytest.mark.parametrize(
    "options, words",
    [
        (["--format=torch"], "Choose one of keras, savedmodel, litert, onnx"),
        (["--format=onnx", "--quantize=int8"], "only litert"),
        (["--format=litert", "--quantize=int4"], "float16 or int8"),
        (["--round=9"], "kept: 1, 2, 3"),
        (["--round=last"], "final, best or a number"),
        (["--tolerance=nan"], "above 0"),
        (["--data=nowhere"], "nowhere does not exist"),
    ],
)
def test_a_mistake_is_explained(fleet, moved, options, words):
    assert words in fleet("export", moved.path, *options, status=2)
    assert not (moved.path / "exports").exists()


def test_an_export_replaces_only_an_export_and_only_when_it_passes(fleet, moved, tmp_path):
    out = tmp_path / "out"
    fleet("export", moved.path, "--format=litert", "--out", out)
    before = (out / "model.tflite").read_bytes()
    strict = ["--format=litert", "--quantize=float16", "--tolerance=1e-9"]
    assert "Nothing was written" in fleet("export", moved.path, *strict, "--out", out, status=1)
    assert (out / "model.tflite").read_bytes() == before
    fleet("export", moved.path, "--out", out)
    assert not (out / "model.tflite").exists()
    (out / "notes.txt").write_text("mine")
    assert "holds notes.txt" in fleet("export", moved.path, "--out", out, status=2)
    assert {entry.name for entry in tmp_path.iterdir()} == {"run", "out"}


@pytest.mark.processes
def test_a_server_without_litert_exports_and_a_board_without_tensorflow_checks(moved, tmp_path, monkeypatch):
    def without(*modules):
        (hiding := tmp_path / f"without-{modules[0]}").mkdir()
        (hiding / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({modules}))")
        monkeypatch.setenv("PYTHONPATH", str(hiding))

    without("ai_edge_litert", "onnx", "onnxruntime", "tf2onnx", "fleet", "paramiko", "docker")
    request = json.dumps({"run": str(moved.path), "format": "litert", "round": "final", "out": str(tmp_path / "out")})
    said = subprocess.run([sys.executable, "-m", "meadow.export", "export", request], capture_output=True, text=True)
    assert json.loads(said.stdout)["answer"]["runtime"].startswith("TensorFlow Lite")

    without("tensorflow", "pydantic")
    command = [sys.executable, check.__file__, tmp_path / "out"]
    assert json.loads(subprocess.check_output(command))["runtime"].startswith("LiteRT")
    sample = dict(np.load(tmp_path / "out/sample.npz"))
    np.savez(tmp_path / "out/sample.npz", **sample | {"output": sample["output"] + 0.01})
    failed = subprocess.run(command, capture_output=True, text=True)
    assert failed.returncode == 1
    assert "differs from Keras by 0.01" in failed.stderr.splitlines()[-1]
