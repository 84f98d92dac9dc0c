"""Shows a run's progress: each round with its devices, and on a terminal, which devices are working now."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from fleet.cli.table import table_lines
from meadow.privacy import statement

DEVICES_LISTED = 8  # in a larger fleet, only the devices that had a problem are listed
VALUES_LISTED = 10  # the most values to show of a vector metric
UNREMARKABLE = ("not_sampled", "no_examples", "evaluate_only")


class ProgressView:
    def __init__(self, rounds: int, console: Console, is_private: bool = False) -> None:
        self._is_private = is_private
        self._console = console
        self._rounds = rounds
        self._spinner = Spinner("dots", Text("Starting"))
        self._live = Live(self._spinner, console=console, transient=True, auto_refresh=False)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._live.stop()

    def show(self, news: Mapping[str, Any]) -> None:
        """Print the notices and rounds that a Follower has read, and update the spinner."""
        for notice in news["notices"]:
            self._console.print(notice)
        for line in news["rounds"]:
            self._console.print(round_heading(line, self._rounds), style="bold")
            for row in device_rows(line["devices"], self._is_private):
                self._console.print(row)
        if self._console.is_terminal:
            if now := news["now"]:
                self._spinner.update(text=Text(f"{now['activity']}  {_states(now['devices'])}"))
            self._live.refresh()


def result_text(record: Mapping[str, Any]) -> str:
    result = _final_metrics(record)
    where = "held-out data" if record["metrics"] else "the server's data"
    what = "reconstruction error " * (record["settings"].get("target") == "anomalies")
    what += "the shared model, " * bool(record.get("personal"))
    rounds = f"After {record['rounds_completed']} round(s) in {record['seconds']:.0f} s"
    rounds += ", stopped early" * _has_stopped_early(record)
    rounds += f". The model is from round {best}" if (best := _best_round(record)) else ""
    return f"{rounds}: {result}  ({what}on {where})" if result else f"{rounds}: nothing was evaluated"


def run_text(record: Mapping[str, Any]) -> str:
    rounds, result = _rounds_text(record, " rounds"), _listed_metrics(record)
    called = f"{record['id']} {_label(record)}".rstrip()
    return f"{called}  {record['status']:9}  {rounds}  {Path(record['settings']['model']).name}  {result}".strip()


def runs_table(records: Sequence[Mapping[str, Any]], live_run: str | None = None) -> list[str]:
    labels = [_label(record, live_run) for record in records]
    rows = [
        (
            record["id"],
            *[label] * any(labels),
            record["status"],
            _rounds_text(record),
            Path(record["settings"]["model"]).name,
            _listed_metrics(record),
        )
        for record, label in zip(records, labels, strict=True)
    ]
    return table_lines(("Run", *["Name"] * any(labels), "Status", "Rounds", "Model", "Metrics"), rows)


def _label(record: Mapping[str, Any], live_run: str | None = None) -> str:
    """Return the run's name, and its marks in brackets, which no name can contain."""
    marks = [mark for mark, has in (("scheduled", "scheduled" in record), ("live", record["id"] == live_run)) if has]
    return " ".join(filter(None, [record.get("name"), *(f"[{mark}]" for mark in marks)]))


def _has_stopped_early(record: Mapping[str, Any]) -> bool:
    return record["status"] == "completed" and bool(record.get("stopped_early"))


def _best_round(record: Mapping[str, Any]) -> int | None:
    """Return the round that `patience` made the model, if that is not the last."""
    number = record.get("model_round") if record["status"] == "completed" else None
    return number if number != record["rounds_completed"] else None


def _rounds_text(record: Mapping[str, Any], unit: str = "") -> str:
    if _has_stopped_early(record):
        return f"{record['rounds_completed']}{unit}, stopped early"
    return f"{record['rounds_completed']}/{record['settings']['rounds']}{unit}"


def _listed_metrics(record: Mapping[str, Any]) -> str:
    """Return the model's metrics, with a detector's AUC, and their round where that is not the last."""
    auc, best = record.get("anomalies", {}).get("auc"), _best_round(record)
    parts = [_final_metrics(record), auc is not None and f"auc {value_text(auc)}", best and f"(round {best})"]
    parts.append(statement.brief(record))
    return "  ".join(part for part in parts if isinstance(part, str) and part)


def _final_metrics(record: Mapping[str, Any]) -> str:
    return metrics_text(record["metrics"] or record["server_metrics"], record.get("mean_of_devices", ()))


def metrics_text(metrics: Mapping[str, Any], mean_of_devices: Collection[str] = ()) -> str:
    names = sorted(metrics, key=lambda name: (name != "loss", name))
    return "  ".join(
        f"{name} {value_text(metrics[name])}{' (mean of devices)' * (name in mean_of_devices)}" for name in names
    )


def value_text(value: float | list[float]) -> str:
    if isinstance(value, list):
        return f"[{', '.join([*map(value_text, value[:VALUES_LISTED]), *['...'] * (len(value) > VALUES_LISTED)])}]"
    return f"{value:{'.4f' if 1e-3 <= abs(value) < 1e6 else '.3g'}}"


def round_heading(line: Mapping[str, Any], rounds: int) -> str:
    trained = sum("examples" in device.get("train", {}) for device in line["devices"].values())
    held_out = metrics_text(line["metrics"], line.get("mean_of_devices", ()))
    training = "" if held_out else metrics_text(line["train_metrics"], line.get("train_mean_of_devices", ()))
    parts = [
        f"Round {line['round']}/{rounds}",
        f"held-out: {held_out}" if held_out else training and f"training {training}",
        line.get("skipped") and "skipped",
        line["server_metrics"] and f"server: {metrics_text(line['server_metrics'])}",
        f"({trained}/{len(line['devices'])} devices, {line['seconds']:.1f} s)",
    ]
    return "  ".join(filter(None, parts))


def device_rows(devices: Mapping[str, Mapping[str, Any]], is_private: bool = False) -> list[str]:
    """Return a round's table of devices. Each problem has a row of its own, below the device's figures."""
    rows = []
    for name, device in devices.items():
        train, evaluate = device.get("train", {}), device.get("evaluate", {})
        own = _figure_rows(train, evaluate, "about " * is_private) if len(devices) <= DEVICES_LISTED else []
        for verb, entry in (("train", train), ("evaluate", evaluate)):
            if "left_out" in entry and entry["left_out"] not in UNREMARKABLE:
                own.append([f"did not {verb}: {entry['reason']}."])
        rows += [["" if place else name, *cells] for place, cells in enumerate(own)]
    return [f"  {line}" for line in table_lines(("Device", "This round", "Held-out metrics"), rows)]


def _figure_rows(train: Mapping[str, Any], evaluate: Mapping[str, Any], about: str) -> list[list[str]]:
    held_out = [metrics_text(evaluate["metrics"])] if evaluate.get("metrics") else []
    if "examples" not in train:
        return [["evaluated", *held_out]] if held_out else []
    rows = [
        [f"trained on {about}{train['examples']:,} in {train['seconds']:.1f} s ({train['computed_on']})", *held_out]
    ]
    if train.get("done", 1) < 1:
        rows.append([f"stopped by the time budget at {train['done']:.1%}"])
    return rows


def _states(devices: Mapping[str, str]) -> str:
    if len(devices) <= DEVICES_LISTED:
        return ", ".join(f"{name} {state}" for name, state in devices.items())
    return ", ".join(f"{count} {state}" for state, count in sorted(Counter(devices.values()).items()))
