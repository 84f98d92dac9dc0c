"""`predict` for anomalies, forecasts, several targets and sound, and the programs in examples/published beside it."""

import json
import shutil
import subprocess
import sys
import wave
from contextlib import contextmanager

import keras
import numpy as np
import pytest

from tests.export.training import train_example, train_in
from tests.support import ROOT


@pytest.fixture(scope="module")
def anomalies(tmp_path_factory):
    return train_example("anomalies", tmp_path_factory.mktemp("anomalies"), threshold="device")


@pytest.fixture(scope="module")
def forecast(tmp_path_factory):
    return train_example("forecast", tmp_path_factory.mktemp("forecast"))


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return train_example("sound", tmp_path_factory.mktemp("sound"))


@pytest.fixture
def publish(fleet, tmp_path):
    def publish(run, *options):
        version = tmp_path / "models" / str(len(list(tmp_path.glob("models/*"))))
        fleet("export", run.path, "--format=litert", "--out", version, *options)
        (tmp_path / "link").symlink_to(version)
        return (tmp_path / "link").replace(tmp_path / "models/current")

    return publish


@pytest.fixture
def every_form(fleet, publish, tmp_path):
    """Return what a run, its lone model.keras and its export say."""

    def predict(run, path):
        models = (run.path, shutil.copy(run.model, tmp_path / "lone.keras"), publish(run))
        return [fleet("predict", model, path, "--json") for model in models]

    return predict


@contextmanager
def following(current, log):
    """Yield a function that returns the next lines that follow_log.py prints, as words."""
    command = [sys.executable, ROOT / "examples/published/follow_log.py", current.parent, log]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as program:
        try:
            yield lambda count: [program.stdout.readline().split() for _ in range(count)]
        finally:
            program.kill()


def numbers_in(log):
    return np.genfromtxt(log, delimiter=",", skip_header=1)[:, 1:]


def test_a_fault_is_flagged_with_the_score_that_keras_gives(fleet, anomalies, every_form, tmp_path):
    log, schema = anomalies.path.parent / "today.csv", anomalies.frozen_schema()
    raw = numbers_in(log)
    scaled = (raw - [each.mean for each in schema.columns]) / [each.deviation for each in schema.columns]
    expected = np.square(keras.models.load_model(anomalies.model).predict(raw, verbose=0) - scaled).mean(1)
    for document in every_form(anomalies, log):
        assert document["threshold"] == anomalies.read()["anomalies"]["threshold"]
        np.testing.assert_allclose([each["score"] for each in document["predictions"]], expected, 1e-3, 1e-6)
        verdicts = [each["anomaly"] for each in document["predictions"]]
        assert verdicts == (expected > document["threshold"]).tolist()
    assert np.mean(verdicts[:200]) < 0.05 and np.mean(verdicts[200:]) > 0.9
    assert fleet("predict", anomalies.path, log).splitlines()[-1].startswith(f"Flagged {sum(verdicts)} of 300")

    name, own = next(iter(anomalies.read()["threshold"].items()))
    assert fleet("predict", anomalies.path, log, "--device", name, "--json")["threshold"] == own
    assert "was not exported for" in fleet("predict", tmp_path / "models/current", log, "--device", name, status=2)


def test_gaps_and_wild_values_hide_no_fault(fleet, anomalies, tmp_path):
    rows = ["1200,2.4,400,0.06", "1200,,400,0.06", "1200,65535,400,0.06", "1200,3e38,400,0.06", "1200,2.4", ""]
    (log := tmp_path / "new.csv").write_text("\n".join(["speed_rpm,current_a,airflow_m3h,vibration_g", *rows]))
    document = fleet("predict", anomalies.path, log, "--json")
    found = [(each["anomaly"], each["missing"]) for each in document["predictions"]]
    assert (found, document["unscored"]) == ([(False, []), (False, ["current_a"]), (True, []), (True, [])], 1)
    said = fleet("predict", anomalies.path, log)
    assert "1 scored as normal with a missing value" in said and "1 could not be scored" in said


def test_a_clipped_column_an_unknown_category_and_a_broken_window_hide_no_fault(sensors, tmp_path):
    from meadow.data.options import Reading
    from meadow.export.unlabelled import Unlabelled

    schema = sensors.frozen_schema().model_copy(update={"anomalies": True})
    schema.columns[-1].clip = (-1, 1)
    rows = ["small,2e5,0"] * 7 + ["small,2e5,999", "huge,2e5,0", "small,2e5,0", ""]
    (log := tmp_path / "new.csv").write_text("\n".join(["size,pressure_pa,vibration_g", *rows]))
    (batch,) = (reader := Unlabelled(schema, Reading(**schema.reading))).batches([log])
    assert batch.arrays[0][0, -1, -1] == 999
    assert [each.removeprefix(str(log))[:20] for each in reader.findings.named] == [
        ":10: size is 'huge',",
        ":11: it is in no win",
    ]


def test_a_forecast_reaches_past_the_last_row_in_the_columns_units(fleet, forecast, every_form):
    assert (baseline := json.loads(forecast.baseline.read_text()))["model"] < baseline["trivial"]
    raw = numbers_in(log := forecast.path.parent / "today.csv")
    expected = keras.models.load_model(forecast.model).predict(np.array([raw[at : at + 18] for at in range(43)]))
    for document in every_form(forecast, log):
        found = document["predictions"]
        assert (document["horizon"], found[-1]["input"]) == (6, f"{log}:61")
        np.testing.assert_allclose([each["output"] for each in found], expected, 1e-4)
        for place, name in enumerate(["temperature", "humidity"]):
            np.testing.assert_allclose([each["targets"][name]["value"] for each in found], expected[:, place], 1e-4)
            assert [each["targets"][name]["same_as_now"] for each in found] == raw[17:, 1 + place].tolist()
    header = fleet("predict", forecast.path, log).splitlines()[0]
    assert " ".join(header.split()) == "Input temperature +6 Same as now humidity +6 Same as now"


@pytest.mark.parametrize("labels", [("side", "load"), ("hot", "side")])
def test_several_targets_come_by_name(every_form, tmp_path, labels):
    lines = ["a,b," + ",".join(labels)]
    for a, b in np.random.RandomState(0).normal(size=(400, 2)).round(2):
        known = {"side": "left" if a < 0 else "right", "load": round(100 + 10 * b, 2), "hot": "yes" if b > 0 else "no"}
        lines.append(",".join(map(str, [a, b, *map(known.get, labels)])))
    (tmp_path / "d.csv").write_text("\n".join(lines))
    (log := tmp_path / "new.csv").write_text("b,a\n1.5,-1.5\n")
    run = train_in(tmp_path, data="d.csv", label=json.dumps(labels), rounds=2, epochs=4, learning_rate=0.01)
    expected = {"side": "left", "hot": "yes", "load": pytest.approx(115, abs=3)}
    for document in every_form(run, log):
        found = document["predictions"][0]["targets"]
        assert {name: each.get("class", each.get("value")) for name, each in found.items()} == {
            name: expected[name] for name in labels
        }
        assert found["side"]["probability"] > 0.8
    with following(tmp_path / "models/current", log) as read:
        assert "side=left" in read(1)[0]


def test_each_label_of_an_array_gets_a_yes_or_no(fleet, tmp_path):
    x = np.random.RandomState(0).normal(size=(300, 3))
    np.savez(tmp_path / "d.npz", x=x, y=(x > 0).astype(int))
    np.save(tmp_path / "new.npy", [2.0, -2, 2])
    run = train_in(tmp_path, data="d.npz", target="labels", rounds=2, epochs=3, learning_rate=0.01)
    (found,) = fleet("predict", run.path, tmp_path / "new.npy", "--json")["predictions"]
    assert {name: each["class"] for name, each in found["targets"].items()} == {"0": 1, "1": 0, "2": 1}
    assert found["targets"]["1"]["probability"] == pytest.approx(1 - found["output"][1])


def test_a_device_gets_its_personal_model_from_the_run_and_from_its_export(fleet, publish, tmp_path):
    (tmp_path / "data").mkdir()
    for offset in (0, 10):
        rows = [f"{a:.3f},{a + offset:.3f}\n" for a in np.random.RandomState(offset).normal(size=200)]
        (tmp_path / f"data/{offset}.csv").write_text("".join(["a,label\n", *rows]))
    by_file = "{scheme: natural, by: file}"
    run = train_in(tmp_path, data="data", partition=by_file, personalize="true", rounds=1, epochs=3, learning_rate=0.01)
    (log := tmp_path / "new.csv").write_text("a\n0\n")

    def value(model, *options):
        return fleet("predict", model, log, "--json", *options)["predictions"][0]["output"][0]

    own = [value(run.model, "--device", name) for name in run.local_devices()]
    assert min(own) < value(run.path) < max(own)
    assert value(publish(run, "--device", "device-1")) == pytest.approx(own[0], abs=1e-4)


@pytest.mark.slow
def test_sound_is_classified_alike_by_predict_and_by_the_example_program(sound, every_form, tmp_path):
    assert sound.read()["metrics"]["accuracy"] > 0.9
    clips, samples = tmp_path / "clips", {}
    clips.mkdir()
    for kind in ("hum", "knock", "whine"):
        with wave.open(str(shutil.copy(sound.path.parent / f"data/{kind}/0.wav", clips / f"{kind}.wav"))) as file:
            samples[kind] = np.frombuffer(file.readframes(4000), "<i2")
    with wave.open(str(clips / "whine_in_stereo.wav"), "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.repeat(np.pad(samples["whine"], 8000), 4).tobytes())
    (clips / "zero.wav").touch()
    expected = ["hum", "knock", "whine", "whine"]
    for document in every_form(sound, clips):
        assert [each["class"] for each in document["predictions"]] == expected
        assert "zero.wav: it is empty" in document["findings"]["named"][0]
        assert "only the loudest part" in document["findings"]["notes"][0]
    (form,) = json.loads((tmp_path / "models/current/meadow.json").read_text())["inputs"]
    assert [form[key] for key in ("kind", "sample_rate", "samples", "range")] == ["sound", 8000, 4000, [-1, 1]]

    listen = [sys.executable, ROOT / "examples/published/listen.py", tmp_path / "models"]
    assert subprocess.check_output([*listen, *sorted(clips.iterdir())[:4]], text=True).split()[1::2] == expected
    stream = np.concatenate([np.pad(each, (0, 4000 - len(each))) for each in samples.values()]).tobytes()
    assert subprocess.check_output(listen, input=stream + b"odd").decode().split()[1::2] == expected[:3]


def test_a_live_log_is_followed_through_a_half_written_line_and_a_new_model(fleet, anomalies, publish, tmp_path):
    header, *rows = (anomalies.path.parent / "today.csv").read_text().splitlines()
    text = "".join(";".join(line.split(",")[::-1]).replace(".", ",") + "\r\n" for line in [header, *rows[195:205]])
    (log := tmp_path / "live.csv").write_text(text[:-30])
    with following(current := publish(anomalies), log) as read:
        printed = read(9)
        with log.open("a") as file:
            file.write(text[-30:])
        printed += read(1)
        expected = fleet("predict", current, log, "--json")["predictions"]
        assert [words[2] == "ANOMALY" for words in printed] == [each["anomaly"] for each in expected]
        scores = [float(words[1].removeprefix("score=")) for words in printed]
        np.testing.assert_allclose(scores, [each["score"] for each in expected], 1e-4)

        newer = shutil.copytree(current, tmp_path / "newer")
        (newer / "meadow.json").write_text(
            json.dumps(json.loads((newer / "meadow.json").read_text()) | {"threshold": 1e9})
        )
        current.unlink()
        current.symlink_to(newer)
        with log.open("a") as file:
            file.write(text.splitlines()[-1] + "\n")
        assert (printed[-1][2], read(1)[0][2]) == ("ANOMALY", "normal")


def test_a_live_forecast_and_a_live_class_are_what_predict_gives(fleet, forecast, sensors, publish, tmp_path):
    lines = (forecast.path.parent / "today.csv").read_text().splitlines(keepends=True)
    lines[30] = lines[30].rpartition(",")[0] + ",N/A\n"
    (log := tmp_path / "live.csv").write_text("".join(lines))
    with following(current := publish(forecast), log) as read:
        expected = fleet("predict", current, log, "--json")["predictions"]
        found = [[float(word.partition("=")[2]) for word in words[1:3]] for words in read(len(expected))]
        np.testing.assert_allclose(found, [each["output"] for each in expected], 1e-4)
    with following(current := publish(sensors), log := sensors.path.parent / "data/east.csv") as read:
        expected = fleet("predict", current, log, "--json")["predictions"]
        assert read(len(expected)) == [[each["input"].split(":")[-1], f"state={each['class']}"] for each in expected]
