"""What reads a run copes with the figures that privacy and secure aggregation withhold, and says why."""

import pytest

from fleet.cli.ending import last_lines
from fleet.cli.progress import device_rows, round_heading
from fleet.report import tables
from fleet.report.build import build_report
from fleet.report.findings import findings_of
from fleet.report.run import read_run
from tests.report.browse import require_browser, visit
from tests.report.made_up import answer, line, write_run
from tests.report.test_jobs import judged

PRIVATE, SECURE = {"privacy": {"epsilon": 3}}, {"secure_aggregation": {"min_devices": 3}}
SILENT = {name: {"train": answer(103, 1.0, {}), "evaluate": answer(50, 0.1, {})} for name in "abc"}
HELD = {"train": 103, "test": 50, "labels": [[0, 40], [1, 10]], "train_labels": None}


def silent_run(path, settings, **fields):
    lines = [line(SILENT, metrics={"loss": loss, "accuracy": 0.5}) for loss in (4, 3, 2)]
    files = {"devices": {"devices": dict.fromkeys(SILENT, HELD)}, "schema": {"classes": [0, 1]}}
    (run := write_run(path, lines, settings, files)).update(**fields)
    return run


def said(folder):
    return {each.topic: f"{each.headline}. {each.detail}" for each in findings_of(read_run(folder, "run"))}


def test_a_private_run_marks_its_counts_and_names_no_choice(tmp_path):
    folder = silent_run(tmp_path / "run", PRIVATE, personal={name: {"withheld": "privacy"} for name in SILENT})
    found, run = said(folder), read_run(folder, "run")
    assert "no training loss" in found["withheld"] and "not told what a device chose" in found["personal"]
    assert "More rounds should help" not in found["trend"] and "scarce_classes" not in found
    assert "left out" not in (ending := " ".join(last_lines(folder))) and "0 of 3" not in ending
    for table in (tables.devices(run), tables.device_rounds(run)):
        assert "examples/train" not in table and set(table["examples/train_noised"]) == {103}
    assert list(tables.labels(run)) == ["device", "class", "examples/test"]
    assert "trained on about 103" in device_rows(SILENT, is_private=True)[1]


def test_a_secure_run_judges_no_single_device(tmp_path):
    chose = {"a": {"withheld": "secure_aggregation", "chosen": "personal"}}
    found = said(folder := silent_run(tmp_path / "run", SECURE, personal=chose))
    assert "worst_served" not in found and "cannot say which device is served worst" in found["withheld"]
    assert "1 of 1 device chose a personal model. Under secure_aggregation" in found["personal"]
    assert not any(key.startswith("test/") for key in tables.devices(read_run(folder, "run")))
    assert "withheld" not in said(write_run(tmp_path / "plain", [line()]))


def test_a_private_detector_s_false_alarms_are_not_passed_off_as_independent(tmp_path):
    anomalies = judged() | {"asked": 0.01, "devices": {}}
    found = said(silent_run(tmp_path / "run", PRIVATE | {"target": "anomalies"}, threshold=2.0, anomalies=anomalies))
    assert "set on 500 test examples" in found["threshold"] and "these same examples" in found["false_alarms"]


def test_a_round_without_any_metric_has_no_empty_label(tmp_path):
    assert round_heading(unscored := line(SILENT, round=1, metrics={}), 2) == "Round 1/2  (3/3 devices, 2.0 s)"
    assert "only held-out data is scored" in said(write_run(tmp_path / "run", [unscored], PRIVATE))["result"]


@pytest.mark.slow
def test_the_pages_have_no_empty_chart(tmp_path):
    require_browser()
    anomalies = judged(auc=0.9) | {"asked": 0.01, "devices": {}}
    runs = [
        silent_run(tmp_path / "both", PRIVATE | SECURE, personal={"a": {"withheld": "privacy"}}),
        silent_run(tmp_path / "secure", SECURE, personal={"a": {"withheld": "secure_aggregation", "chosen": "shared"}}),
        silent_run(tmp_path / "detector", SECURE | {"target": "anomalies"}, threshold=2.0, anomalies=anomalies),
    ]
    for seen in visit(*(str(build_report([run]).page) for run in runs)):
        assert not seen["errors"] and any("only the pooled metrics" in note for note in seen["notes"])
        assert all(any(trace.get("y") or trace.get("z") for trace in chart) for chart in seen["charts"].values())
        assert not any(word in cell for row in seen["rows"] for cell in row for word in ("NaN", "undefined"))
