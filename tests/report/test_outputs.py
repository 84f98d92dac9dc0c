import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fleet.report.build import build_report
from tests.report.browse import require_browser, visit
from tests.report.made_up import device, line, write_fleet, write_run


def test_the_command_reports_a_live_run_up_to_its_last_whole_line(tmp_path):
    run = write_run(tmp_path / "run", [line()], {"rounds": 5}, status="running")
    run.rounds.write_text(run.rounds.read_text() + '{"round": 2, "sec')
    command = [Path(sys.executable).with_name("fleet"), "report", "run", "--json"]
    document = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)
    assert Path(document["report"]).samefile(run.path / "report.html")
    assert "after 1 of 5 rounds" in document["runs"][0]["findings"][0]["detail"]


def test_csv_holds_no_formula_and_no_invented_zero(tmp_path):
    devices = {"=1+1": device(metrics={"loss": -2}, energy_joules=3), "b;@x": device()}
    report = build_report([write_run(tmp_path / "-run", [line(devices)])], csv=True)
    rows = csv.DictReader((report.csv / "devices.csv").read_text("utf-8-sig").splitlines())
    cells = [(row["run"], row["device"], row["test/loss"], row["energy_joules"]) for row in rows]
    assert cells == [("'-run", "'=1+1", "-2", "3"), ("'-run", "b;'@x", "1", "")]


def test_tensorboard_reads_each_round_once_after_two_reports(tmp_path):
    run = write_run(tmp_path / "run", [line(metrics={"loss": loss}) for loss in (2, 1)])
    for _ in range(2):
        report = build_report([run], tensorboard=True)
    events = EventAccumulator(str(report.tensorboard / "run")).Reload()
    assert [(each.step, each.value) for each in events.Scalars("test/loss")] == [(1, 2), (2, 1)]
    assert [each.value for each in events.Scalars("device.a/seconds/training")] == [1, 1]


@pytest.mark.processes
def test_a_browser_draws_the_page_offline_and_keeps_names_as_text(tmp_path):
    require_browser()
    names = ["<b>pi</b>", "</script><img src=x>", "&amp;%{x}"]
    first = write_fleet(tmp_path / "<i>run", names, 4, classes=['<a href="x">c</a>', "2"], metric="<b>m</b>")
    second = write_fleet(tmp_path / "many", [f"pi-{number}" for number in range(40)], 4, settings={"seed": 7})
    [seen] = visit(build_report([first, second]).page)
    assert (seen["errors"], seen["requests"], seen["markup"]) == ([], [], 0)
    assert {*names, '<a href="x">c</a>', "<i>run: test"} <= set(seen["labels"])
    assert all(any(text.startswith(name) for text in seen["hovers"]) for name in names)
    assert ["seed", "0", "7"] in seen["rows"]
    assert seen["charts"]["Every round"][0]["z"][0][0] == pytest.approx(
        11 - first.read_rounds()[0]["devices"][names[0]]["telemetry"]["seconds"]["waiting"], rel=1e-3
    )
    assert 1 < seen["zoomed"][0] < seen["zoomed"][1] < 4
    assert [row[0] for row in seen["after"]["rows"] if len(row) > 10] == ["Device", "pi-17"]
    assert seen["after"]["background"] != seen["background"]
