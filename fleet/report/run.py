"""Reads a run's folder, at any stage of the run. Only `run.json` must be there."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fleet.report.grid import Grid, Values, present
from fleet.report.metrics import single_values
from fleet.report.results import Alone, Anomalies, Baseline, Confusion, DeviceLimits, Drift, Holding, Personal
from meadow import formats
from meadow.errors import InputError
from meadow.frameworks import PYTORCH, TENSORFLOW, FrameworkName
from meadow.runs.folder import RunFolder
from meadow.runs.history import NOTICES
from meadow.runs.record import RunRecord

SOURCES = {"test": "metrics", "server": "server_metrics", "train": "train_metrics"}  # the most informative first
MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)

Part = TypeVar("Part")


@dataclass
class Run:
    name: str
    folder: Path
    record: RunRecord
    seconds: list[float] = field(default_factory=list)
    metrics: list[dict[str, float]] = field(default_factory=list)  # by round, as SOURCE/METRIC
    grid: Grid = field(default_factory=Grid)
    classes: list[str] = field(default_factory=list)
    holdings: dict[str, Holding] = field(default_factory=dict)
    confusion: Confusion | None = None
    alone: dict[str, Alone] = field(default_factory=dict)
    notices: list[tuple[float, str]] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    baseline: Baseline | None = None
    mean_of_devices: list[str] = field(default_factory=list)  # test metrics that are not those of the pooled data
    targets: dict[str, list[str]] = field(default_factory=dict)  # where there are several, each one's classes
    anomalies: Anomalies | None = None
    personal: dict[str, Personal] = field(default_factory=dict)
    best: dict[str, dict[str, float]] = field(default_factory=dict)  # the metrics of `best_round`, by source
    limits: dict[str, DeviceLimits] = field(default_factory=dict)
    drift: dict[str, list[Drift]] = field(default_factory=dict)

    def setting(self, key: str) -> Any:
        return self.record["settings"].get(key)

    @property
    def framework(self) -> FrameworkName:
        return PYTORCH if self.setting("framework") == PYTORCH else TENSORFLOW

    @property
    def finds_anomalies(self) -> bool:
        return bool(self.setting("target") == "anomalies")

    @property
    def is_private(self) -> bool:
        """Whether training metrics are withheld, training counts are noised, and classes are counted in test data."""
        return bool(self.setting("privacy"))

    @property
    def is_secure(self) -> bool:
        """Whether only the pooled metrics are known, and no device's own."""
        return bool(self.setting("secure_aggregation"))

    @property
    def has_device_thresholds(self) -> bool:
        return isinstance(self.record.get("threshold"), dict)

    @property
    def best_round(self) -> int | None:
        """The round that `patience` made the model, if that is not the last."""
        number = self.record.get("model_round")
        is_chosen = self.record["status"] == "completed" and self.setting("patience") and isinstance(number, int)
        return number if is_chosen and number != self.record.get("rounds_completed") else None

    @property
    def rounds(self) -> int:
        return len(self.seconds)

    def curve(self, key: str) -> Values:
        return np.array([metrics.get(key) for metrics in self.metrics], float)

    def curve_keys(self) -> list[str]:
        return list(dict.fromkeys(key for metrics in self.metrics for key in metrics))

    def source(self) -> str | None:
        """Return which data the run is judged on: test, server or train."""
        return next((source for source in SOURCES if present(self.curve(f"{source}/loss")).any()), None)

    def latest(self, source: str) -> tuple[int, dict[str, float]]:
        """Return the last round that has metrics from the source, and those metrics.

        Rounds after `best_round` do not count, since they are not part of the model.
        """
        last = min(self.best_round or self.rounds, self.rounds)
        if last == self.best_round and self.best.get(source):  # scored again on every device, not only on a sample
            return last, self.best[source]
        for number in range(last, 0, -1):
            if found := under(source, self.metrics[number - 1]):
                return number, found
        return 0, {}

    def by_class(self) -> dict[str, tuple[int, int]]:
        """Return the number of right answers and of test examples, for each class that has any."""
        if not self.confusion:
            return {}
        right, examples = Counter[int](), Counter(dict(self.confusion.spare))
        for true, predicted, count in self.confusion.cells:
            examples[true] += count
            right[true] += count * (true == predicted)
        return {self.classes[at]: (right[at], examples[at]) for at in sorted(+examples)}


def under(source: str, keyed: Mapping[str, Part]) -> dict[str, Part]:
    return {key.partition("/")[2]: value for key, value in keyed.items() if key.startswith(f"{source}/")}


def read_run(folder: RunFolder, name: str, with_rounds: bool = True) -> Run:
    """Read a run for the report. A damaged file is skipped, and named in `unreadable`."""
    run = Run(name, folder.path, folder.read())
    if not isinstance(run.record.get("settings"), dict) or not isinstance(run.record.get("status"), str):
        raise InputError(f"{folder.record} is damaged: it lacks the settings or the status", "Restore it from a copy.")

    def optional(path: Path, read: Callable[[dict[str, Any]], Part], known: int = formats.RUN) -> Part | None:
        try:
            return read(formats.read_versioned(path, known))
        except FileNotFoundError:
            pass
        except InputError as error:
            run.unreadable.append(f"{error.message.replace(str(path), path.name)}. {error.hint}")
        except MISSHAPEN:
            run.unreadable.append(f"{path.name} is damaged. Restore it from a copy.")
        return None

    run.classes, run.targets = optional(folder.schema, _classes_and_targets, formats.SCHEMA) or ([], {})
    run.holdings = optional(folder.devices, lambda read: {n: Holding(**d) for n, d in read["devices"].items()}) or {}
    run.alone = optional(folder.alone, lambda read: {n: Alone(**d) for n, d in read["devices"].items()}) or {}
    run.confusion = optional(folder.confusion, lambda read: _confusion(read, len(run.classes)))
    run.notices = list(_notices(folder.logs / NOTICES))
    if not run.finds_anomalies:  # a reconstruction error has no baseline that says anything about detection
        run.baseline = optional(folder.baseline, lambda read: Baseline(**read))
    if folder.schema.exists() and not run.classes and not run.unreadable:  # the labels counted were quantities
        run.holdings = {name: Holding(train=each.train, test=each.test) for name, each in run.holdings.items()}
    if run.record["status"] == "completed":  # a resumed run still holds the results of its earlier model
        try:
            _read_closing_results(run)
        except MISSHAPEN:
            run.unreadable.append(f"The results in {folder.record.name} are damaged. Restore it from a copy.")
    _read_conditions(run)
    if with_rounds:
        _read_rounds(folder.rounds, run)
    run.grid.close([*run.holdings, *run.alone])
    return run


def _classes_and_targets(schema: dict[str, Any]) -> tuple[list[str], dict[str, list[str]]]:
    targets = {str(each["name"]): list(map(str, each["classes"])) for each in schema.get("targets", ())}
    return list(map(str, schema["classes"])), targets


def _read_closing_results(run: Run) -> None:
    record = run.record
    run.anomalies = Anomalies(**record["anomalies"]) if record.get("anomalies") else None
    run.personal = {name: Personal(**each) for name, each in record.get("personal", {}).items()}
    if run.best_round:
        for source, metrics in (("test", record["metrics"]), ("server", record["server_metrics"])):
            run.best[source] = {name: _finite(value) for name, value in single_values(metrics).items()}


def _read_conditions(run: Run) -> None:
    try:
        run.limits = {name: DeviceLimits(**each) for name, each in (run.record.get("limits") or {}).items()}
    except MISSHAPEN:
        run.unreadable.append("The limits in run.json are damaged. Restore it from a copy.")
    try:
        run.drift = {name: [Drift(**each) for each in found] for name, found in (run.record.get("drift") or {}).items()}
    except MISSHAPEN:
        run.unreadable.append("The drift in run.json is damaged. Restore it from a copy.")


def _read_rounds(path: Path, run: Run) -> None:
    for number, text in enumerate(_whole_lines(path), 1):
        try:
            line = json.loads(text)
            if line["round"] != number:
                raise ValueError
            add_round(run, line)
        except MISSHAPEN:
            run.unreadable.append(f"{path.name} is damaged at round {number}. Restore it to see the rounds from there.")
            return


def add_round(run: Run, line: Mapping[str, Any]) -> None:
    """Add a line of `rounds.jsonl` to the run. A damaged line raises one of `MISSHAPEN`."""
    seconds = _finite(line["seconds"])
    metrics = {
        f"{source}/{name}": _finite(value)
        for source, key in SOURCES.items()
        for name, value in single_values(line.get(key) or {}).items()
    }
    run.grid.add(line["round"], line.get("devices") or {})
    run.seconds.append(seconds)
    run.metrics.append(metrics)
    run.mean_of_devices = list(map(str, line.get("mean_of_devices") or ()))


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError
    return float(value)


def _confusion(document: dict[str, Any], classes: int) -> Confusion | None:
    confusion = Confusion(**document)
    if any(max(true, predicted) >= classes for true, predicted, _ in confusion.cells) or any(
        true >= classes for true, _ in confusion.spare
    ):
        raise ValueError
    return confusion if any(count for *_, count in confusion.cells) else None


def _notices(path: Path) -> Iterator[tuple[float, str]]:
    for text in _whole_lines(path):
        try:
            notice = json.loads(text)
            yield _finite(notice["time"]), str(notice["text"])
        except MISSHAPEN:
            continue  # a crash cut it short


def _whole_lines(path: Path) -> Iterator[bytes]:
    """Yield the file's complete lines. A live run may still be writing the last one."""
    if path.exists():
        with path.open("rb") as file:
            yield from (line for line in file if line.endswith(b"\n"))
