"""An anomaly detector's export gives a score and a verdict."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from meadow.export import check
from meadow.export.checkpoint_choice import choose_checkpoint
from meadow.export.exporter import Exporter
from meadow.export.false_alarms import count_flagged
from meadow.export.runtimes import LiteModel, open_model
from meadow.runs.folder import RunFolder
from meadow.trainer.inputs import table_scale
from tests.export.test_outputs import FORMATS, keras_says
from tests.export.training import train_in

MEANS, DEVIATIONS = np.array([1e5, 3, -0.2, 40]), np.array([20, 1, 0.01, 5])


def readings(count, seed):
    random = np.random.RandomState(seed)
    return MEANS + DEVIATIONS * (random.randn(count, 1) + 0.2 * random.randn(count, 4))


WINDOWS = readings(200, 1).reshape(20, 10, 4).astype("float32")
WINDOWS[-2:, 3, 1] = [30, 1e6]  # the last one is far beyond what float16 or a calibrated int8 could hold


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    np.savetxt(folder / "log.csv", readings(3000, 0), delimiter=",", header="a,b,c,d", comments="")
    return train_in(folder, data="log.csv", target="anomalies", threshold="device", window=10, rounds=2)


def scores(run):
    mean, deviation = table_scale(run.frozen_schema().model_dump())
    return np.square(keras_says(run, WINDOWS) - (WINDOWS - mean) / deviation).mean((1, 2))[:, None]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_scores_raw_input_and_clips_no_large_score(fleet, detector, format):
    result = fleet("export", detector.path, "--format", *format.split(), "--json")
    folder, threshold = Path(result["folder"]), detector.read()["anomalies"]["threshold"]
    score, verdict = open_model(folder).predict_all([WINDOWS])
    np.testing.assert_allclose(score, scores(detector), rtol=0.02 if result["quantize"] else 1e-3)
    np.testing.assert_array_equal(verdict, score > threshold)
    assert (verdict.dtype, verdict[-2:].tolist(), verdict.min()) == ("float32", [[1], [1]], 0)
    assert json.loads((folder / "meadow.json").read_text())["threshold"] == threshold
    assert any("Keras flags" in note for note in result["notes"]) == bool(result["quantize"])
    assert check.check(folder)["runtime"] == result["runtime"]
    assert set(np.load(folder / "sample.npz")["output_1"].flat) == {0, 1}


def test_a_verdict_may_flip_only_within_rounding_of_the_threshold(fleet, detector, tmp_path, monkeypatch):
    run = RunFolder(shutil.copytree(detector.path, tmp_path / "run"))
    np.savetxt(tmp_path / "one.csv", WINDOWS[0], delimiter=",", header="a,b,c,d", comments="")
    right = LiteModel.outputs
    monkeypatch.setattr(LiteModel, "outputs", lambda *given: [right(*given)[0], 1 - right(*given)[1]])
    export = ["export", run.path, "--format=litert", "--data", tmp_path / "one.csv"]
    assert "'anomaly' differs" in " ".join(fleet(*export, status=1).split())
    run.update(anomalies=run.read()["anomalies"] | {"threshold": float(scores(run)[0, 0])})
    assert fleet(*export, "--json")["agreement"] in (0, 1)


def test_a_device_gets_its_own_threshold_in_its_own_folder(detector):
    own, checkpoint = detector.read()["threshold"], choose_checkpoint(detector, "final")
    name = next(name for name in own if own[name] != detector.read()["anomalies"]["threshold"])
    with closing(Exporter(detector)) as exporter:
        folder = Path(exporter.export("keras", device=name, layers=True)["folder"])
        score, verdict = exporter.predict_outputs(checkpoint, [WINDOWS], name)
        [rebuilt] = LiteModel(exporter.litert(checkpoint)).predict_all([WINDOWS])
    manifest = json.loads((folder / "meadow.json").read_text())
    assert (folder.name, manifest["device"], manifest["threshold"]) == (f"keras-{name}", name, own[name])
    np.testing.assert_allclose(score, scores(detector), rtol=1e-3)
    np.testing.assert_array_equal(verdict, score > own[name])
    assert rebuilt.shape == WINDOWS.shape


def test_a_model_without_a_threshold_is_refused(fleet, detector, tmp_path):
    assert "Give --round 2" in fleet("export", detector.path, "--round=1", status=2)
    run = RunFolder(shutil.copytree(detector.path, tmp_path / "run"))
    unfinished = {key: value for key, value in run.read().items() if key not in ("threshold", "anomalies")}
    run.record.write_text(json.dumps(unfinished | {"status": "stopped"}))
    assert "--resume" in fleet("export", run.path, status=2)


def test_a_lone_model_keeps_the_fleets_threshold(fleet, detector, tmp_path):
    shutil.copy(detector.model, tmp_path)
    first = fleet("export", tmp_path / "model.keras", "--out", tmp_path / "out", "--json")
    shutil.copy(tmp_path / "out/model.keras", tmp_path)  # which already scores
    again = fleet("export", tmp_path / "model.keras", "--format=litert", "--json")
    assert first["threshold"] == again["threshold"] == detector.read()["anomalies"]["threshold"]
    np.testing.assert_allclose(open_model(Path(again["folder"])).predict([WINDOWS]), scores(detector), rtol=1e-3)


def test_a_small_shift_of_the_scores_that_moves_the_false_alarm_rate_is_refused(fleet, detector, monkeypatch):
    normal = np.random.RandomState(0).normal(1, 0.1, 256)
    assert not count_flagged(normal * np.random.RandomState(1).normal(1, 0.003, 256), normal, 1.4)["moved"]
    assert count_flagged(normal * 1.05, normal, 1.4) == {"keras": 0, "export": 0, "moved": True}
    right = LiteModel.outputs
    monkeypatch.setattr(LiteModel, "outputs", lambda *given: [right(*given)[0] * 1.19, right(*given)[1]])
    assert "false-alarm rate" in fleet("export", detector.path, "--format=litert", "--quantize=int8", status=1)
