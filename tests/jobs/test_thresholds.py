"""`target: anomalies` from files to a threshold. Scores are worked out again from model.keras, with plain Keras."""

import json
import zipfile

import keras
import numpy as np
import pytest

from meadow.data.options import Reading
from meadow.data.prepare import prepare
from meadow.data.share_files import write_share
from meadow.rounds.run import execute_run
from meadow.trainer.batches import Examples
from meadow.trainer.validation import validation_split
from tests.meadow.rounds.scripted import ScriptedLink

JOB = {"target": "anomalies", "rounds": 3, "false_alarms": 0.05, "scale": "none", "batch_size": 64}
NOISE = {"quiet": 0.1, "loud": 0.6}


def write_logs(folder, labelled=True):
    """Three sensors that follow one hidden value. In a fault, the first goes its own way."""
    random, tests = np.random.default_rng(0), {}
    for name, noise in NOISE.items():
        x = random.normal(size=(4000, 1)) + random.normal(0, noise, (4000, 3))
        is_fault = np.arange(4000) >= 3800
        x[is_fault, 0] += 6
        table = np.column_stack([x, is_fault]).round(4)
        for part, rows in (("train", table[:2500]), ("test", table[2500:])):
            (file := folder / str(labelled) / name / part / "log.csv").parent.mkdir(parents=True)
            header = ["a", "b", "c", "anomaly"][: 3 + labelled]
            np.savetxt(file, rows[:, : len(header)], "%g", ",", header=",".join(header), comments="")
        tests[name] = table[2500:]
    return {name: folder / str(labelled) / name for name in NOISE}, tests


def scores_of(run, table):
    x = table[:, :3].astype("float32")
    return np.square(keras.models.load_model(run.model, compile=False)(x).numpy() - x).mean(1)


def test_the_fleets_threshold_gives_the_false_alarms_asked_for_and_labels_only_judge(train, tmp_path):
    paths, tests = write_logs(tmp_path)
    run = train(paths, **JOB)
    table, found, threshold = np.concatenate(list(tests.values())), run.result["anomalies"], run.result["threshold"]
    scores = scores_of(run, table)
    normal, faults = scores[table[:, 3] == 0], scores[table[:, 3] == 1]
    assert found["false_alarms"] == pytest.approx((normal > threshold).mean(), abs=1e-3)
    assert 0.035 < found["false_alarms"] < 0.07
    assert found["recall"] == pytest.approx((faults > threshold).mean(), abs=5e-3)
    assert found["auc"] == pytest.approx((faults[:, None] > normal).mean(), abs=1e-3)
    trained = sum(device["train"]["examples"] for device in run.read_rounds()[0]["devices"].values())
    assert (trained, found["set_on"]) == (4000, 1000)
    assert json.loads(zipfile.ZipFile(run.model).read("schema.json"))["threshold"] == threshold

    unlabelled = train(write_logs(tmp_path, labelled=False)[0], **JOB).result
    assert unlabelled["threshold"] == threshold
    assert (unlabelled["anomalies"]["flagged"], unlabelled["anomalies"]["auc"]) == (found["flagged"], None)


def test_a_resume_can_give_each_device_its_own_threshold_and_the_server_judges_too(train, tmp_path):
    paths, tests = write_logs(tmp_path)
    run = train(paths, **JOB | {"rounds": 10, "learning_rate": 0.02})
    run.update(settings=run.read()["settings"] | {"threshold": "device"}, server_data=str(paths["loud"]))
    execute_run(run, ScriptedLink(run.boards), tmp_path / "server")
    thresholds, found = run.read()["threshold"], run.read()["anomalies"]
    assert thresholds["quiet"] < found["threshold"] == run.result["threshold"] < thresholds["loud"]
    for name, table in tests.items():
        rate = (scores_of(run, table[table[:, 3] == 0]) > thresholds[name]).mean()
        assert 0.025 < rate < 0.1 and found["devices"][name]["false_alarms"] == pytest.approx(rate, abs=2e-3)
    assert found["server"]["auc"] == found["devices"]["loud"]["auc"]

    run.boards["quiet"].online = False
    run.update(settings=run.read()["settings"] | {"grace": 0.1})
    execute_run(run, ScriptedLink(run.boards), tmp_path / "server")
    assert run.read()["threshold"] == thresholds


def test_too_few_examples_for_the_rate_are_said(train, tmp_path):
    run = train(write_logs(tmp_path)[0], **JOB | {"rounds": 1, "false_alarms": 0.0001})
    assert "as few as 1,000 held-out examples, so false alarms may reach 0.10%, not 0.01%" in run.said


def test_windows_that_overlap_count_for_less(train, tmp_path):
    run = train(write_logs(tmp_path)[0], **JOB | {"rounds": 1, "false_alarms": 0.01, "window": 32})
    assert run.result["anomalies"]["set_on"] > 500 and "held-out windows that do not overlap" in run.said


def test_patience_is_refused_before_round_1_if_the_test_data_holds_anomalies(train, tmp_path):
    run = train(write_logs(tmp_path)[0], ends="failed", patience=1, **JOB)
    assert (run.result["error"]["code"], run.result["rounds_completed"]) == ("input", 0)


def test_a_share_of_whole_windows_holds_out_no_row_that_it_trains_on(tmp_path):

    source, reading = write_logs(tmp_path)[0]["loud"], Reading(revision=2, target="anomalies", window=16, stride=2)
    write_share(prepare(source, tmp_path / "cache", reading), source, tmp_path / "share")
    examples = Examples(prepare(tmp_path / "share", tmp_path / "cache", reading).files("train"))
    fitting, held = ({*map(tuple, examples.x(part.rows).reshape(-1, 3))} for part in validation_split(examples, False))
    assert len(held) > 300 and not fitting & held


@pytest.mark.parametrize("level", [0, 1000])
def test_large_unscaled_inputs_get_a_warning(train, level):
    np.savez("normal.npz", x=np.random.default_rng(0).normal(level, 1, (200, 4)))
    assert ("in size, and unscaled" in train(data="normal.npz", target="anomalies", rounds=1).said) == bool(level)
