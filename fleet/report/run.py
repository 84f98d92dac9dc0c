"""Reads a run's folder, at any stage of the run. Only `run.json` must be there."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, FiniteFloat, NonNegativeInt

from fleet.report.grid import Grid, Values, present
from fleet.report.metrics import single_values
from meadow import formats
from meadow.errors import InputError
from meadow.runs.folder import RunFolder
from meadow.runs.history import NOTICES
from meadow.runs.record import RunRecord

SOURCES = {"test": "metrics", "server": "server_metrics", "train": "train_metrics"}  # the most informative first
MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)

Part = TypeVar("Part")


class Holding(BaseModel):
    train: NonNegativeInt | None = None
    test: NonNegativeInt | None = None
    labels: list[tuple[int | str, NonNegativeInt]] | None = None
    train_labels: list[tuple[int | str, NonNegativeInt]] | None = None


class Baseline(BaseModel):
    round: int
    metric: Literal["accuracy", "rmse"]
    model: FiniteFloat
    trivial: FiniteFloat
    never_predicted: list[int] = []


class Confusion(BaseModel):
    round: int
    cells: list[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]]  # true, predicted, count
    spare: list[tuple[NonNegativeInt, NonNegativeInt]] = []  # true class and count, where an unused output won


class Alone(BaseModel):
    rounds: int | None = None
    alone: Annotated[dict[str, FiniteFloat], BeforeValidator(single_values)] = {}
    federated: Annotated[dict[str, FiniteFloat], BeforeValidator(single_values)] = {}
    left_out: str | None = None
    reason: str = ""
    hint: str = ""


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
        """Return the last round that has metrics from the source, and those metrics."""
        for number in range(self.rounds, 0, -1):
            if found := under(source, self.metrics[number - 1]):
                return number, found
        return 0, {}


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

    run.classes = optional(folder.schema, lambda schema: list(map(str, schema["classes"])), formats.SCHEMA) or []
    run.holdings = optional(folder.devices, lambda read: {n: Holding(**d) for n, d in read["devices"].items()}) or {}
    run.alone = optional(folder.alone, lambda read: {n: Alone(**d) for n, d in read["devices"].items()}) or {}
    run.confusion = optional(folder.confusion, lambda read: _confusion(read, len(run.classes)))
    run.notices = list(_notices(folder.logs / NOTICES))
    run.baseline = optional(folder.baseline, lambda read: Baseline(**read))
    if folder.schema.exists() and not run.classes and not run.unreadable:  # the labels counted were quantities
        run.holdings = {name: Holding(train=each.train, test=each.test) for name, each in run.holdings.items()}
    if with_rounds:
        _read_rounds(folder.rounds, run)
    run.grid.close([*run.holdings, *run.alone])
    return run


def _read_rounds(path: Path, run: Run) -> None:
    for number, text in enumerate(_whole_lines(path), 1):
        try:
            line = json.loads(text)
            if line["round"] != number:
                raise ValueError
            seconds = _finite(line["seconds"])
            metrics = {
                f"{source}/{name}": _finite(value)
                for source, key in SOURCES.items()
                for name, value in single_values(line.get(key) or {}).items()
            }
            run.grid.add(number, line.get("devices") or {})
        except MISSHAPEN:
            run.unreadable.append(f"{path.name} is damaged at round {number}. Restore it to see the rounds from there.")
            return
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
