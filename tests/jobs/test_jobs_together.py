"""Jobs combined with personal models and other settings. Each reported score is computed again from an export.

The device `odd` differs from `usual`, so that no shared model suits both.
"""

import wave
from pathlib import Path

import numpy as np
import pytest

from fleet.report.build import build_report
from fleet.results.export import exporter_of
from fleet.results.predict import predict_document
from meadow.runs.checkpoints import Checkpoints

SIGNS = {"usual": 1, "odd": -1}
SIZES = {"train": 160, "test": 60}
PARTS = [(name, sign, part, size) for name, sign in SIGNS.items() for part, size in SIZES.items()]
JOB = {"rounds": 2, "epochs": 2, "learning_rate": 0.01, "grace": 0.1}

MASKS = """
import keras

def build_model():
    model = keras.Sequential([keras.Input((4, 4, 1)), keras.layers.Conv2D(1, 1, activation="sigmoid")])
    model.compile("adam", "binary_crossentropy", metrics=["binary_accuracy"])
    return model
"""
TWO_INPUTS = """
import keras, numpy as np

def load_data(path):
    parts = [np.load(f"{path}/{part}.npz") for part in ("train", "test")]
    return [({"z": part["z"], "a": part["a"]}, part["y"]) for part in parts]

def build_model():
    inputs = {"z": keras.Input((2,), name="z"), "a": keras.Input((1,), name="a")}
    joined = keras.layers.Concatenate()([inputs["z"], inputs["a"]])
    return keras.Model(inputs, keras.layers.Dense(3, activation="softmax")(joined))
"""


@pytest.fixture
def devices(tmp_path):
    for name in SIGNS:
        (tmp_path / name).mkdir()
    return {name: tmp_path / name for name in SIGNS}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def write_table(path, **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def exported_predictions(run, path, device=None):
    with exporter_of(run) as exporter:
        folder = exporter.export("litert", device=device)["folder"]
    return predict_document(folder, [path])["predictions"]


def personal_metrics(run, method):
    """Return what the run reports for the personal model of `odd`, which must have been tuned by `method`."""
    odd = run.result["personal"]["odd"]
    assert (odd["chosen"], odd["tuning"]["method"]) == ("personal", method)
    assert odd["personal"]["loss"] < odd["shared"]["loss"]
    assert build_report([run]).runs[0].unreadable == []
    return odd["personal"]


def test_a_compressed_forecast_of_two_columns_has_the_errors_that_its_exports_show(train, devices, random):
    for name, sign, part, size in PARTS:
        angles = np.arange(size) * (0.7 - 0.4 * sign) + random.normal(0, 0.02, size)
        columns = {"temp": 50 + 10 * np.sin(angles), "load": 1000 + 200 * np.cos(angles)}
        write_table(devices[name] / f"{part}.csv", **columns)
    forecast = {"label": ["load", "temp"], "horizon": 2, "window": 8, "model": "logistic"}
    run = train(devices, personalize=True, compression="int8", **forecast, **JOB)
    reported = {None: run.result["personal"]["odd"]["shared"], "odd": personal_metrics(run, "plain")}
    for device, metrics in reported.items():
        found = exported_predictions(run, devices["odd"] / "test.csv", device)[:-2]  # the last two lie past the end
        for label, values in columns.items():
            errors = [each["targets"][label]["value"] for each in found] - values[9:]
            assert np.abs(errors).mean() == pytest.approx(metrics[f"{label}_mae"], rel=1e-3)


def test_a_quantity_and_classes_are_tuned_together_on_a_device_that_lacks_a_class(train, devices, random):
    for name, sign, part, size in PARTS:
        u, v = random.normal(size=(2, size))
        sizes, kinds = 100 + 30 * sign * u, np.where(v < 0, "low", np.where(sign * v > 0.7, "top", "mid"))
        write_table(devices[name] / f"{part}.csv", u=u, v=v, size=sizes, kind=kinds)
    run = train(devices, label=["size", "kind"], personalize=True, strategy="qfedavg", **JOB)
    metrics = personal_metrics(run, "distilled")
    found = [each["targets"] for each in exported_predictions(run, devices["odd"] / "test.csv", "odd")]
    errors = [each["size"]["value"] for each in found] - sizes
    assert np.abs(errors).mean() == pytest.approx(metrics["size_mae"], rel=1e-3)
    assert np.mean(kinds == [each["kind"]["class"] for each in found]) == pytest.approx(metrics["kind_accuracy"])


@pytest.mark.slow
def test_a_personal_model_of_sound_scores_as_reported_on_the_wav_files(train, devices, random):
    for name, sign, part, size in PARTS:
        tones = {"a": 800 - 400 * sign, "b": 800 + 400 * sign} | ({"c": 800} if sign > 0 else {})
        for label, hertz in tones.items():
            (folder := devices[name] / part / label).mkdir(parents=True)
            for number in range(size // 5):
                samples = 8000 * np.sin(np.arange(800) * hertz * np.pi / 2000) + random.normal(0, 500, 800)
                with wave.open(str(folder / f"{number}.wav"), "wb") as file:
                    file.setparams((1, 2, 4000, 0, "NONE", ""))
                    file.writeframes(samples.astype("<i2").tobytes())
    sound = {"sample_rate": 4000, "clip_length": 0.2, "class_weight": "balanced"}
    run = train(devices, personalize=True, **sound, **JOB)
    found = exported_predictions(run, devices["odd"] / "test", "odd")
    accuracy = np.mean([each["class"] == Path(each["input"]).parent.name for each in found])
    assert accuracy == pytest.approx(personal_metrics(run, "distilled")["accuracy"]) and accuracy > 0.9


def test_a_model_of_masks_is_blended_and_exported_with_the_weights_that_were_scored(train, devices, random):
    for name, sign in SIGNS.items():
        x = random.integers(0, 256, (220, 4, 4, 1), "uint8")
        y = ((x > 128) == (sign > 0)).astype("float32")
        np.savez(devices[name] / "masks.npz", x_train=x[:160], y_train=y[:160], x_test=x[160:], y_test=y[160:])
    np.save("test.npy", x[160:])
    Path("task.py").write_text(MASKS)
    run = train(devices, model="task.py", personalize=True, strategy="fedprox", **JOB)
    found = np.array([each["output"] for each in exported_predictions(run, Path("test.npy"), "odd")])
    loss = -np.log(np.where(y[160:], found, 1 - found)).mean()
    assert loss == pytest.approx(personal_metrics(run, "blended")["loss"], rel=1e-3)


def test_a_personal_model_keeps_its_two_inputs_apart(train, devices, random):
    for name, sign, part, size in PARTS:
        z, a = random.normal(size=(size, 2)), random.normal(size=(size, 1))
        y = np.digitize(sign * z[:, 0] + 0.2 * a[:, 0], [-0.5, 0.5] if sign > 0 else [0])
        np.savez(devices[name] / f"{part}.npz", z=z, a=a, y=y)
    Path("task.py").write_text(TWO_INPUTS)
    run = train(devices, model="task.py", personalize=True, **JOB)
    found = np.array([each["output"] for each in exported_predictions(run, devices["odd"] / "test.npz", "odd")])
    loss = -np.log(found[np.arange(len(y)), y]).mean()
    assert loss == pytest.approx(personal_metrics(run, "distilled")["loss"], rel=1e-3)


def test_a_devices_export_flags_the_windows_that_the_run_counted(train, devices, random):
    for name, sign, part, size in PARTS:
        u, v = random.normal(size=(2, size)) * (2 - sign)
        faults = (np.arange(size) % 20 > 16) * (part == "test") * 1
        write_table(devices[name] / f"{part}.csv", u=20 + u + 12 * faults, v=100 + 10 * u + v, fault=faults)
    anomalies = {"target": "anomalies", "label": "fault", "window": 4, "threshold": "device", "false_alarms": 0.1}
    run = train(devices, compression="int8", batch_size="full", strategy="median", **anomalies, **JOB)
    flagged = np.array([each["anomaly"] for each in exported_predictions(run, devices["odd"] / "test.csv", "odd")])
    reported, is_fault = run.result["anomalies"]["devices"]["odd"], faults[3:] == 1
    assert run.result["threshold"]["odd"] > run.result["threshold"]["usual"] and flagged.any()
    assert flagged[is_fault].mean() == pytest.approx(reported["recall"])
    assert flagged[~is_fault].mean() == pytest.approx(reported["false_alarms"])


def test_a_rare_class_that_one_device_holds_is_not_outvoted(train):
    random, paths, parts = np.random.default_rng(0), {}, []
    for name in "abc":
        y = (np.arange(1000) % 25 == 0) & ((np.arange(1000) >= 500) | (name == "a"))
        x = random.normal(size=(1000, 2)) + np.outer(y, [2.5, 0])
        parts.append({"x_train": x[:500], "y_train": y[:500], "x_test": x[500:], "y_test": y[500:]})
        np.savez(paths.setdefault(name, Path(f"{name}.npz").absolute()), **parts[-1])
    np.savez("all.npz", **{key: np.concatenate([each[key] for each in parts]) for key in parts[0]})
    run = train(paths, class_weight="balanced")
    assert run.result["recall"]["1"] > 0.6  # averaging by the number of examples gives 0
    assert "the class 1 has no training example on b, c" in run.said

    exact = {"class_weight": {"1": 9}, "model": "logistic", "optimizer": "sgd", "batch_size": "full", "rounds": 3}
    runs = train(paths, **exact), train(1, data="all.npz", **exact)
    np.testing.assert_allclose(*(Checkpoints(run.checkpoints).newest()[0].weights for run in runs), atol=1e-5)
