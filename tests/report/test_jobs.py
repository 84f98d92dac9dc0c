"""Findings and sections for anomalies, personal models, class weights and patience, from made-up figures."""

import json

import pytest
from typer.testing import CliRunner

from fleet.cli.ending import last_lines
from fleet.cli.main import app
from fleet.cli.progress import run_text
from fleet.report.build import build_report
from fleet.report.metrics import direction, judged_by
from tests.report.browse import require_browser, visit
from tests.report.made_up import device, left_out, line, write_run


def findings(run):
    return {each.topic: each for each in build_report([run]).findings[run.path.name]}


def judged(normal=1000, alarms=10, auc=None, unlabelled=0, flagged=0):
    counts = {"set_on": 500, "normal": normal, "anomalous": 50 * bool(auc), "unlabelled": unlabelled}
    rates = {"false_alarms": alarms / normal if normal else None, "recall": auc and 0.5, "auc": auc}
    return {"threshold": 2.0, "flagged": alarms + flagged + 25 * bool(auc), **counts, **rates}


def detector(path, fleet, devices=None, loss=1.0, **more):
    run = write_run(path, [line(metrics={"loss": loss})], {"target": "anomalies"})
    run.update(threshold=2.0, anomalies=fleet | {"asked": 0.01, "devices": devices or {"a": fleet}} | more)
    return run


def personal(chosen, shared, tuned, **more):
    return {"chosen": chosen, "shared": {"accuracy": shared}, "personal": {"accuracy": tuned}, "examples": 50} | more


@pytest.mark.parametrize(
    ("fleet", "tone"),
    [
        (judged(1000, 10), "plain"),
        (judged(20, 1), "plain"),  # five times too many, by chance
        (judged(100_000, 1300), "plain"),  # beyond chance, but close
        (judged(1000, 40), "warning"),
        (judged(30, 30), "warning"),
        (judged(0, 0), "plain"),
        (judged(0, 0, unlabelled=1000, flagged=90), "warning"),
        (judged(0, 0, auc=0.9, unlabelled=500, flagged=5), "plain"),  # the other alarms are true
    ],
)
def test_false_alarms_get_a_warning_only_if_well_over_and_beyond_chance(tmp_path, fleet, tone):
    assert findings(detector(tmp_path / "run", fleet))["false_alarms"].tone == tone


def test_a_device_is_named_where_the_fleets_figures_hide_it(tmp_path):
    devices = {"a": judged(9000, 50, 0.95), "b": judged(1000, 90, 0.52)}
    found = findings(detector(tmp_path / "run", judged(10_000, 140, 0.9), devices, server=judged(100, 1, 0.8)))
    assert "b (9%)" in found["false_alarms"].detail and "threshold: device" in found["false_alarms"].detail
    assert "guessing on b (0.520)" in found["detection"].detail and found["detection"].tone == "warning"
    assert "On the server's data, it flags 25 of 50" in found["detection"].detail


@pytest.mark.parametrize(("auc", "said"), [(None, "not measured"), (0.53, "hardly tell"), (0.9, "ROC AUC 0.900")])
def test_detection_goes_by_the_labels(tmp_path, auc, said):
    assert said in findings(detector(tmp_path / "run", judged(auc=auc)))["detection"].headline


def test_detectors_are_ranked_by_auc_and_never_by_loss(tmp_path):
    given = {"low": (0.6, 0.1), "high": (0.9, 5), "unlabelled": (None, 0.01)}
    low, high, unlabelled = (detector(tmp_path / n, judged(auc=auc), loss=loss) for n, (auc, loss) in given.items())
    assert build_report([low, high]).comparison.headline == "high has the best auc"
    assert build_report([low, unlabelled]).comparison.headline == "The runs cannot be ranked"


def test_federating_is_judged_by_the_model_that_each_device_ends_up_with(tmp_path):
    alone = {"alone": {"devices": {n: {"alone": {"accuracy": 0.7}, "federated": {"accuracy": 0.6}} for n in "abc"}}}
    run = write_run(tmp_path / "run", [line()], files=alone)
    assert "personalize: true and add --resume" in findings(run)["federating"].detail
    entries = {"a": personal("personal", 0.6, 0.9), "b": personal("shared", 0.6, 0.8, reason="too few examples")}
    run.update(personal=entries | {"c": left_out("offline")}, settings=run.read()["settings"] | {"personalize": True})
    found = findings(run)
    assert found["federating"].headline == "Federating helped 1 of 3 devices"
    assert "personalize" not in found["federating"].detail
    assert "0.750, against 0.600 shared. Each device counts once" in found["personal"].detail
    assert "b kept the shared model: too few examples." in found["personal"].detail
    assert found["personal"].tone == "good"
    assert found["personal_left_out"].headline.startswith("c tuned no personal model")
    assert "fleet publish" in list(last_lines(run))[-1]
    document = json.loads(CliRunner().invoke(app, ["report", str(run.path), "--json"]).stdout)
    assert [row["final/accuracy"] for row in document["runs"][0]["personal"]] == [0.9, 0.6, None]


def test_a_resumed_run_does_not_show_the_results_of_its_earlier_model(tmp_path):
    run = write_run(tmp_path / "run", [line()] * 3, {"patience": 5, "rounds": 9}, status="running")
    run.update(personal={"a": personal("personal", 0.6, 0.9)}, stopped_early=True, model_round=1)
    found = findings(run)
    assert "personal" not in found and "after 3 of 9 rounds" in found["result"].detail
    assert "3/9 rounds" in run_text(run.read())


def test_damaged_results_are_named(tmp_path):
    run = write_run(tmp_path / "run", [line()])
    run.update(personal={"a": 3})
    assert "run.json are damaged" in findings(run)["unreadable"].detail


@pytest.mark.parametrize(("rare", "weights", "advised"), [(5, None, True), (95, None, False), (5, "balanced", False)])
def test_class_weights_are_suggested_for_uneven_classes_that_have_none(tmp_path, rare, weights, advised):
    files = {"schema": {"classes": ["ok", "worn"]}, "confusion": {"round": 1, "cells": [[0, 0, 95], [1, 0, rare]]}}
    found = findings(write_run(tmp_path / "run", [line()], {"class_weight": weights}, files))
    assert found["baseline"].tone == "warning"
    assert ("class_weight: balanced" in found["never_predicted"].detail) == advised


@pytest.mark.parametrize(("losses", "advised"), [([2, 1, 2, 3, 4], True), ([4, 3, 2, 1], False), ([1] * 4, False)])
def test_patience_is_suggested_where_the_loss_rose(tmp_path, losses, advised):
    run = write_run(tmp_path / "run", [line(metrics={"loss": loss}) for loss in losses])
    assert ("patience" in findings(run)["trend"].detail) == advised


def test_the_best_rounds_result_is_that_of_every_device_and_not_of_its_sample(tmp_path):
    run = write_run(tmp_path / "run", [line(metrics={"loss": loss}) for loss in (9, 5, 1, 1.1)], {"patience": 3})
    run.update(model_round=3, metrics={"loss": 1.25}, stopped_early=False)
    found = findings(run)
    assert (found["result"].headline, found["trend"].headline) == (
        "Result: loss 1.25",
        "The model is from round 3 of 4",
    )


def test_several_outputs_are_compared_by_their_total_loss():
    assert [direction(name) for name in ("flow (l/s)_mae", "mae_accuracy", "accuracy_loss")] == [-1, 1, -1]
    assert judged_by(["a_accuracy", "a_loss", "b_loss", "b_mae", "mae", "loss"]) == "loss"
    assert judged_by(["masked_accuracy", "mae", "loss"]) == "mae"


@pytest.mark.processes
def test_a_browser_draws_each_section_and_keeps_names_as_text(tmp_path):
    require_browser()
    name, column = "<b>pi</b>", "<i>flow/s</i>"
    outputs = {column: {"metric": "mae", "model": 1, "trivial": 2}}
    files = {"baseline": {"round": 1, "trivial_kind": "same_as_now", "outputs": outputs} | outputs[column]}
    first = write_run(tmp_path / "first", [line({name: device()})] * 2, {"patience": 1}, files)
    first.update(personal={name: personal("personal", 0.6, 0.9), "gone": left_out("offline")}, model_round=1)
    second = detector(tmp_path / "second", judged(auc=0.9), {name: judged(alarms=20, auc=0.8)})
    [seen] = visit(build_report([first, second]).page)
    assert (seen["errors"], seen["markup"], seen["after"]["markup"], seen["narrow"]["overflows"]) == ([], 0, 0, False)
    assert [column, "1", "mae", "1", "2", "same as now"] in seen["rows"]
    assert [name, "personal", "0.600", "0.900", "50", "–"] in seen["rows"]  # noqa: RUF001
    drawn = {each["name"]: each["x"] for each in seen["charts"]["Each model by device"]}
    assert drawn == {"Shared": [0.6], "Personal": [0.9], "Chosen": [0.9]}
    assert [name, "2", "1%", "2%", "0.500", "0.800"] in [row[:6] for row in seen["after"]["rows"]]


def test_labels_without_names_have_a_row_each_and_stay_out_of_the_headline(tmp_path):
    run = write_run(tmp_path / "run", [line(metrics={"loss": 1, "label_loss": [0.5, 1.5], "label_recall": [1, 0]})])
    report = build_report([run], csv=True)
    assert report.findings["run"][0].headline == "Result: loss 1.00"
    rows = (report.csv / "outputs.csv").read_text("utf-8-sig").splitlines()
    assert rows == ["run,output,loss,recall", "run,label 0,0.5,1.0", "run,label 1,1.5,0.0"]
