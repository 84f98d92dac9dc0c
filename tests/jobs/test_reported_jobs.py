"""What the last lines and the report say about real runs of each kind of job."""

import csv
import json
from pathlib import Path

import keras
import numpy as np
import pytest

from fleet.cli.ending import last_lines
from fleet.cli.progress import run_text, runs_table
from fleet.report.build import build_report
from fleet.report.words import figure
from tests.jobs.test_personal_models import JOB as PERSONAL
from tests.jobs.test_personal_models import write_data
from tests.jobs.test_thresholds import JOB as ANOMALIES
from tests.jobs.test_thresholds import write_logs


def reported(run):
    """Return the last lines, the findings by topic, and the rows of each CSV file."""
    report = build_report([run], csv=True)
    assert report.runs[0].unreadable == []
    sheets = {
        file.stem: list(csv.DictReader(file.read_text("utf-8-sig").splitlines())) for file in report.csv.iterdir()
    }
    return "\n".join(last_lines(run)), {each.topic: each for each in report.findings["run"]}, sheets


def write_table(**columns):
    with Path("data.csv").open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def test_personal_models_are_shown_beside_shared_and_alone(train, tmp_path):
    run = train(write_data(tmp_path), compare_local=True, **PERSONAL)
    said, found, sheets = reported(run)
    entries = run.result["personal"]
    chosen = np.mean([each[each["chosen"]]["accuracy"] for each in entries.values()])
    assert f"mean accuracy of {figure(chosen)}" in found["personal"].detail
    assert f"is {figure(chosen)} with the models that they chose" in said and "set personalize" not in said
    odd = [figure(entries["odd"][model]["accuracy"]) for model in ("shared", "alone", "personal")]
    assert ["odd", *odd, "personal"] in [line.split() for line in said.splitlines()]
    assert "personal, and fleet export --device NAME" in said
    assert [row["chosen"] for row in sheets["personal"]] == [each["chosen"] for each in entries.values()]


def test_a_detector_is_judged_by_its_alarms_and_not_by_its_loss(train, tmp_path):
    run = train(write_logs(tmp_path)[0], compare_local=True, **ANOMALIES | {"learning_rate": 0.05, "rounds": 4})
    said, found, sheets = reported(run)
    stored = run.result["anomalies"]
    assert f"A score above {figure(run.result['threshold'])} is an anomaly" in said
    assert f"ROC AUC {figure(stored['auc'])}" in said and "where 5% was asked" in said
    assert not {"baseline", "worst_served"} & set(found) and "personalize" not in said
    assert "good" not in {found[topic].tone for topic in ("result", "trend", "federating")}
    rates = [each["false_alarms"] for each in (stored, *stored["devices"].values())]
    assert [float(row["false_alarms"]) for row in sheets["anomalies"]] == rates


def test_a_forecast_is_warned_of_for_the_column_that_it_gets_no_better(train):
    steps = np.arange(600)
    write_table(**{"=wave": np.sin(steps / 2).round(4), "<b>stairs</b>": steps // 25 % 3 + 0.5})
    job = {"horizon": 2, "window": 4, "rounds": 2, "epochs": 5, "learning_rate": 0.05}
    run = train(1, model="logistic", data="data.csv", label=["=wave", "<b>stairs</b>"], **job)
    said, _, sheets = reported(run)
    assert 'Warning: The forecast is not clearly better than "same as now" for <b>stairs</b>.' in said
    assert f"=wave has mae {figure(run.result['metrics']['=wave_mae'])}, against" in said
    assert [row["output"] for row in sheets["outputs"]] == ["'=wave", "<b>stairs</b>"]


def test_each_of_several_targets_has_its_loss_metric_and_baseline(train):
    random = np.random.default_rng(0)
    x, worn = random.normal(size=600).round(3), np.where(random.random(600) < 0.1, "yes", "no")
    write_table(x=x, price=1000 * x + 0.5, worn=worn)
    run = train(model="logistic", data="data.csv", label=["price", "worn"], rounds=2, epochs=3, learning_rate=0.1)
    said, found, sheets = reported(run)
    assert "than the trivial baseline for worn." in said and "never predicts worn = yes" in said
    assert "class_weight" not in said and "Its loss is" in found["worst_served"].detail
    metrics, (price, worn) = run.result["metrics"], sheets["outputs"]
    shown = [float(cell) for cell in (price["loss"], price["model_mae"], worn["loss"], worn["model"])]
    assert shown == pytest.approx([metrics[key] for key in ("price_loss", "price_mae", "worn_loss", "worn_accuracy")])


def test_a_weighted_model_is_judged_by_its_recall(train):
    random = np.random.default_rng(0)
    y = (np.arange(2000) % 20 == 0).astype(int)
    x = random.normal(size=(2000, 2)) + 1.2 * y[:, None]
    np.savez("d.npz", x_train=x[:1000], y_train=y[:1000], x_test=x[1000:], y_test=y[1000:])
    run = train(model="logistic", data="d.npz", class_weight="balanced", rounds=2, epochs=2, learning_rate=0.1)
    said, found, sheets = reported(run)
    caught = (keras.models.load_model(run.model)(x[1000:][y[1000:] == 1]).numpy().argmax(1) == 1).sum()
    assert run.result["metrics"]["accuracy"] < 0.95 and found["baseline"].tone == "good"
    assert f"({caught} of 50)" in said and "Warning" not in said
    assert {row["class"]: float(row["recall"]) for row in sheets["recall"]} == run.result["recall"]


def test_under_patience_every_figure_is_of_the_best_round(train):
    x = np.random.default_rng(0).normal(size=(400, 2))
    y = (x[:, 0] > 0).astype(int)
    y[200:] ^= np.arange(200) % 4 == 0  # so the test loss rises as the model grows sure
    np.savez("d.npz", x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=y[200:])
    run = train(model="logistic", data="d.npz", rounds=30, patience=2, learning_rate=0.1)
    said, found, sheets = reported(run)
    best, done = run.result["model_round"], run.result["rounds_completed"]
    assert f"stopped early. The model is from round {best}: " in said and best == done - 2
    assert f"loss {figure(run.result['metrics']['loss'])}" in found["result"].headline
    assert found["trend"].headline == f"Stopped early, after {done} of 30 rounds"
    at_best = [each["evaluate"]["metrics"]["loss"] for each in run.read_rounds()[best - 1]["devices"].values()]
    assert [float(row["test/loss"]) for row in sheets["devices"]] == at_best
    listed = json.dumps([run_text(run.result), runs_table([run.result])])
    assert listed.count("stopped early") == listed.count(f"(round {best})") == 2 and "/30" not in listed
