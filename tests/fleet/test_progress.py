import io
from pathlib import Path

import pytest
from rich.console import Console

from fleet.cli.hosts import results_text
from fleet.cli.output import SafeConsole
from fleet.cli.progress import ProgressView, device_rows
from fleet.hosts.outcome import Outcome
from meadow.runs.folder import RunFolder
from meadow.runs.follow import Follower
from meadow.runs.history import Progress
from meadow.settings import Training

TRAINED = {"train": {"examples": 2000, "seconds": 1.25, "computed_on": "GPU:0"}}
LATE = {"train": {"left_out": "late", "reason": "it was late"}}


def line(number):
    devices = {"pi": TRAINED, "nano": LATE}
    return {
        "round": number,
        "seconds": 2,
        "metrics": {"accuracy": 0.5},
        "server_metrics": {"loss": 1},
        "devices": devices,
    }


def test_only_new_rounds_are_shown_and_a_terminal_shows_who_is_working():
    (run := RunFolder(Path())).create("run", Training())
    run.append_round(line(1))
    console = Console(file=(screen := io.StringIO()), force_terminal=True, color_system=None, width=120, _environ={})
    run.update(status="running")
    follower = Follower(run)
    with ProgressView(10, console) as view:
        run.rewrite_rounds(run.read_rounds())
        run.append_round(line(2))
        Progress(run).show("Round 3/10: training", {"pi": "done", "nano": "working"})
        view.show(follower.news())
        view.show(follower.news())
    shown = screen.getvalue()
    assert "Round 1/" not in shown
    assert shown.count("Round 2/10  held-out: accuracy 0.5000  server: loss 1.0000  (1/2 devices, 2.0 s)") == 1
    assert "pi      trained on 2,000 in 1.2 s (GPU:0)" in shown
    assert "Round 3/10: training  pi done, nano working" in shown


@pytest.mark.parametrize("done, shown", [(1, ""), (0.112, "11.2%")])
def test_a_device_that_the_budget_cut_short_says_how_far_it_got(done, shown):
    _, *rows = device_rows({"pi": {"train": TRAINED["train"] | {"done": done}}})
    stopped = [f"          stopped by the time budget at {shown}"] if shown else []
    assert rows == ["  pi      trained on 2,000 in 1.2 s (GPU:0)", *stopped]


def test_a_large_fleet_lists_only_trouble():
    assert device_rows({str(n): TRAINED for n in range(30)} | {"pi": LATE}) == [
        "  Device  This round",
        "  pi      did not train: it was late.",
    ]


def test_a_devices_text_cannot_control_the_terminal():
    hostile = "a\x1b]0;title\x07\x1b[2J\x9b2J\r\x08\u202e\ud800\x1b[31m[red]z"
    screen = io.StringIO()
    console = SafeConsole(file=screen, force_terminal=True, color_system=None, markup=False, width=200, _environ={})
    console.print(hostile)
    console.print(results_text({"pi": Outcome("ok", hostile, {}, [hostile])}))
    assert screen.getvalue().replace("\n", "").isprintable()
    assert screen.getvalue().count("[red]z") == 3
