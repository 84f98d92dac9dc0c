"""The tables that commands print. Each has a header, and none without rows."""

from fleet.cli.census import census_lines
from fleet.cli.hosts import results_text
from fleet.cli.predictions import _predictions_table
from fleet.cli.progress import device_rows, runs_table
from fleet.errors import Offline
from fleet.hosts.outcome import Outcome


def test_results_by_host():
    results = {"pi": Outcome("online", "online", lines=["now: 51 °C"]), "a": Outcome.of(Offline("it is off"))}
    assert results_text(results).plain.splitlines() == [
        "Host  Result",
        "pi    online",
        "      now: 51 °C",
        "a     offline: it is off",
        "      Check its power and its network, and run this again.",
    ]


def test_runs():
    def record(name, status, done, metrics):
        fields = {"rounds_completed": done, "metrics": metrics, "server_metrics": {}}
        return {"id": name, "status": status, "settings": {"rounds": 10, "model": "/job/task.py"}, **fields}

    assert runs_table([record("first", "completed", 10, {"loss": 0.5}), record("b", "failed", 0, {})]) == [
        "Run    Status     Rounds  Model    Metrics",
        "first  completed  10/10   task.py  loss 0.5000",
        "b      failed     0/10    task.py",
    ]


def test_a_long_problem_does_not_widen_a_rounds_columns():
    trained, scored = {"examples": 20, "seconds": 1, "computed_on": "CPU"}, {"metrics": {"loss": 2}}
    devices = {
        "pi": {"train": trained, "evaluate": scored},
        "zero": {"train": {"left_out": "evaluate_only"}, "evaluate": scored},
        "nano": {"train": {"left_out": "late", "reason": "it did not answer before the deadline"}, "evaluate": scored},
    }
    assert device_rows(devices) == [
        "  Device  This round                    Held-out metrics",
        "  pi      trained on 20 in 1.0 s (CPU)  loss 2.0000",
        "  zero    evaluated                     loss 2.0000",
        "  nano    evaluated                     loss 2.0000",
        "          did not train: it did not answer before the deadline.",
    ]


def test_predictions_have_a_probability_only_for_classes():
    assert _predictions_table([{"input": "a.jpg", "class": 7, "probability": 0.9, "output": [0.9]}]) == [
        "Input  Prediction  Probability",
        "a.jpg  7           90.0%",
    ]
    assert _predictions_table([{"input": "a.csv:2", "output": [1.5, 2]}]) == ["Input    Prediction", "a.csv:2  1.5 2"]


def test_samples_and_labels():
    summary = {"users": 1, "samples": 4, "mean": 4, "std": 0, "skewness": 0, "histogram": []}
    assert census_lines(summary, {"north": {"samples": 4, "labels": {"cat": 3, "dog": 1}}})[-2:] == [
        "Name   Samples  Labels",
        "north        4  cat 75%, dog 25%",
    ]


def test_no_rows_means_no_header():
    idle = {"pi": {"train": {"left_out": "not_sampled"}}}
    assert (results_text({}).plain, runs_table([]), _predictions_table([]), device_rows(idle)) == ("", [], [], [])
