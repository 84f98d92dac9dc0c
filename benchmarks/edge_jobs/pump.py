"""Anomalies and a forecast on the `valve1` logs of the Skoltech Anomaly Benchmark, with a device for each log.

Results are worked out here, from `fleet predict` and the logs themselves.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.edge_jobs.bench import Bench, Figures

NORMAL_ROWS, ASKED, HORIZON = 400, 0.01, 10
BY_FILE = {"partition": {"scheme": "natural", "by": "file"}}
ANOMALIES = {"target": "anomalies", "label": "anomaly", "ignore": ["changepoint"], "false_alarms": ASKED} | BY_FILE
FORECAST = {"horizon": HORIZON, "window": 20, "ignore": ["anomaly", "changepoint"]} | BY_FILE

Logs = dict[str, list[str]]  # each file's lines


def anomalies(bench: Bench) -> Figures:
    logs, figures = read_logs(bench), {}
    cut_each(bench, logs, lambda _: NORMAL_ROWS)
    for name, devices in (("federated", len(logs)), ("one place", None)):
        record = bench.train(name, devices, data="logs", **ANOMALIES)
        found = bench.predict(name, "logs/test")
        is_fault = cells(bench, found, ["anomaly"])[:, 0] == 1
        scores = np.array([each["score"] for each in found])
        normal = np.sort(scores[~is_fault])
        figures[f"AUC {name}"] = np.searchsorted(normal, scores[is_fault]).mean() / len(normal)
        if devices:
            figures["AUC in run.json"] = record["anomalies"]["auc"]
            figures["recall"] = np.mean(scores[is_fault] > record["threshold"])
            figures["false alarms on later rows"] = np.mean(normal > record["threshold"])
    # With no test folder, Meadow holds out test rows of its own, which neither train nor set the threshold.
    held_out = bench.train("normal", len(logs), data="logs/train", **ANOMALIES)["anomalies"]
    return figures | {"false alarms on held-out rows": held_out["false_alarms"]}


def anomaly_bars(mean: Figures) -> dict[str, bool]:
    return {
        "AUC of 0.80 or more": mean["AUC federated"] >= 0.8,
        "within 0.02 of one place": abs(mean["AUC federated"] - mean["AUC one place"]) <= 0.02,
        "false alarms within a factor of two": ASKED / 2 <= mean["false alarms on held-out rows"] <= ASKED * 2,
    }


def forecast(bench: Bench) -> Figures:
    """Forecast all eight sensors over each log's last quarter. An error is a mean over the columns, in deviations."""
    logs, figures = read_logs(bench), {}
    cut_each(bench, logs, lambda rows: rows * 3 // 4)
    sensors = next(iter(logs.values()))[0].split(";")[1:-2]
    for name, devices in (("federated", len(logs)), ("one place", None)):
        bench.train(name, devices, data="logs", label=sensors, **FORECAST)
        found = bench.predict(name, "logs/test")
        now, later = cells(bench, found, sensors), cells(bench, found, sensors, HORIZON)
        known, predicted = ~np.isnan(later[:, 0]), np.array([each["output"] for each in found])
        for key, guess in ((name, predicted), ("same as now", now)):
            figures[key] = np.mean(np.abs(guess - later)[known].mean(0) / later[known].std(0))
    return figures


def forecast_bars(mean: Figures) -> dict[str, bool]:
    return {
        'better than "same as now"': mean["federated"] < mean["same as now"],
        "within 5% of one place": abs(mean["federated"] / mean["one place"] - 1) <= 0.05,
    }


def read_logs(bench: Bench) -> Logs:
    return {file.name: file.read_text().splitlines() for file in sorted((bench.data / "skab/valve1").glob("*.csv"))}


def cut_each(bench: Bench, logs: Logs, training_rows: Callable[[int], int]) -> None:
    for name, (header, *rows) in logs.items():
        cut = training_rows(len(rows))
        bench.write(f"logs/train/{name}", [header, *rows[:cut]])
        bench.write(f"logs/test/{name}", [header, *rows[cut:]])


def cells(bench: Bench, predictions: list[dict[str, Any]], columns: list[str], ahead: int = 0) -> np.ndarray:
    """Return these columns of each prediction's line, or of the line so many `ahead`. Past the end they are NaN."""
    files = {file.name: file.read_text().splitlines() for file in (bench.folder / "logs/test").iterdir()}
    found = np.full((len(predictions), len(columns)), np.nan)
    for row, prediction in zip(found, predictions, strict=True):
        file, _, line = prediction["input"].rpartition(":")
        if (place := int(line) - 1 + ahead) < len(lines := files[Path(file).name]):
            named = dict(zip(lines[0].split(";"), lines[place].split(";"), strict=True))
            row[:] = [float(named[column]) for column in columns]
    return found
