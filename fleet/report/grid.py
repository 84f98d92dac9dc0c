"""Every figure of every device in every round, as arrays of rounds by devices. NaN stands for what is absent."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleet.report.metrics import single_values
from fleet.report.words import natural_order
from meadow.frameworks import PYTORCH, TENSORFLOW, version_in
from meadow.trainer.limits import OUTSIDE_HOURS, TOO_HOT

Values = NDArray[np.float64]

PHASES = ("receiving", "preparing", "evaluating", "training", "sending", "waiting")  # in the order of time
READINGS = (
    *("examples_per_second", "bytes_received", "bytes_sent", "peak_memory_bytes"),
    *("cpu_load", "gpu_load", "temperature_c", "energy_joules"),
)
NO_FAULT = ("not_sampled", "no_examples", "evaluate_only")
# Why a device sat out under its `limits`, by code.
LIMITED = {OUTSIDE_HOURS: "outside the allowed hours", TOO_HOT: "too hot"}


@dataclass(frozen=True)
class Fault:
    round: int
    device: str
    duty: str  # train or evaluate
    code: str
    reason: str
    hint: str


class Grid:
    """Arrays by key: `seconds/PHASE`, `seconds/busy`, `test/METRIC`, `train/METRIC`, `examples/PART` and readings."""

    def __init__(self) -> None:
        self.devices: list[str] = []
        self.columns: dict[str, Values] = {}
        self.faults: list[Fault] = []
        self.sat_out: list[Fault] = []  # because of `limits`, which is no fault of the device
        self.cut_short: list[Fault] = []  # training that a limit ended in mid-round. The update counted
        self.throttling: dict[str, dict[int, list[str]]] = {}  # by device and round, where there was any
        self.computed_on: dict[str, str] = {}
        self.tensorflow: dict[str, str] = {}
        self.versions: dict[str, dict[str, str]] = {TENSORFLOW: self.tensorflow, PYTORCH: {}}  # then by device
        self.evaluate_only: set[str] = set()
        self.light: set[str] = set()
        self._rows: list[tuple[list[str], dict[str, Values]]] = []

    def add(self, number: int, devices: Mapping[str, Any]) -> None:
        """Add a round.

        Only its numbers are kept, since the lines of a thousand devices would fill a laptop's memory.
        """
        trained = [device.get("train") or {} for device in devices.values()]
        tested = [device.get("evaluate") or {} for device in devices.values()]
        measured = [device.get("telemetry") or {} for device in devices.values()]
        seconds = [
            telemetry.get("seconds") or {"training": train.get("seconds"), "evaluating": test.get("seconds")}
            for telemetry, train, test in zip(measured, trained, tested, strict=True)
        ]
        row = {f"seconds/{phase}": _picked(seconds, phase) for phase in PHASES}
        row["seconds/busy"] = total(np.array([row[f"seconds/{phase}"] for phase in PHASES if phase != "waiting"]))
        for part, entries in (("test", tested), ("train", trained)):
            metrics = [single_values(entry.get("metrics") or {}) for entry in entries]
            row[f"examples/{part}"] = _picked(entries, "examples")
            row |= {f"{part}/{name}": _picked(metrics, name) for name in sorted(set().union(*metrics))}
        row |= {reading: _picked(measured, reading) for reading in READINGS}
        flags = [telemetry.get("throttled") for telemetry in measured]
        row["throttled"] = np.array([None if each is None else bool(each) for each in flags], float)
        for name, train, test, reasons in zip(devices, trained, tested, flags, strict=True):
            self._note(number, name, "evaluate", test)
            self._note(number, name, "train", train)
            if reasons:
                self.throttling.setdefault(name, {})[number] = [str(reason) for reason in reasons]
        self._rows.append((list(devices), row))

    def close(self, other_devices: Iterable[str]) -> None:
        """Align the rounds into arrays, since devices join and leave. A column with no value at all is dropped."""
        self.devices = sorted(set(other_devices).union(*(names for names, _ in self._rows)), key=natural_order)
        place = {name: index for index, name in enumerate(self.devices)}
        for index, (names, row) in enumerate(self._rows):
            places = [place[name] for name in names]
            for key, values in row.items():
                if not np.isnan(values).all():
                    if key not in self.columns:
                        self.columns[key] = self[key]
                    self.columns[key][index, places] = values
        self._rows = [([], {})] * len(self._rows)

    def __getitem__(self, key: str) -> Values:
        return self.columns[key] if key in self.columns else np.full((len(self._rows), len(self.devices)), np.nan)

    def _note(self, number: int, name: str, task: str, entry: Mapping[str, Any]) -> None:
        if (code := entry.get("left_out")) is None:
            if (limit := entry.get("stopped_by")) in LIMITED:
                self.cut_short.append(Fault(number, name, task, limit, "", ""))
            if entry.get("computed_on"):
                self.computed_on[name] = str(entry["computed_on"])
            if "numpy" in (entry.get("trainer") or {}):
                self.light.add(name)
            for framework, version in version_in(entry.get("trainer") or {}).items():
                self.versions[framework][name] = version
        elif code == "evaluate_only":
            self.evaluate_only.add(name)
        elif code not in NO_FAULT:
            absence = Fault(number, name, task, str(code), entry.get("reason") or "", entry.get("hint") or "")
            (self.sat_out if code in LIMITED else self.faults).append(absence)


def _picked(entries: list[Any], key: str) -> Values:
    values = np.array([entry.get(key) for entry in entries], float)
    return np.where(np.isfinite(values), values, np.nan)


def _over_present(reduce: Callable[..., Any], values: Values, axis: int) -> Values:
    if not values.shape[axis]:
        return np.full(values.shape[:axis] + values.shape[axis + 1 :], np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # about slices with nothing present
        return np.where(np.isnan(values).all(axis), np.nan, reduce(values, axis=axis))


def total(values: Values, axis: int = 0) -> Values:
    return _over_present(np.nansum, values, axis)


def median(values: Values, axis: int = 0) -> Values:
    return _over_present(np.nanmedian, values, axis)


def highest(values: Values, axis: int = 0) -> Values:
    return _over_present(np.nanmax, values, axis)


def present(values: Values) -> NDArray[np.bool_]:
    return ~np.isnan(values)


def listed(values: Values) -> list[Any]:
    """Return the values as a list, with None for NaN and integers for whole numbers."""
    return [None if value != value else int(value) if value.is_integer() else value for value in values.tolist()]
