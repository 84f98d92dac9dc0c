"""A round's figures: the model's metrics on all devices' examples at once, and each device's costs."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from meadow.protocol.replies import Failure, Figures, Metrics, finite
from meadow.protocol.telemetry import Telemetry
from meadow.trainer.wire import Packet

SUMMED = ("bytes_received", "bytes_sent", "energy_joules")
HIGHEST = ("peak_memory_bytes", "temperature_c")

States = dict[str, dict[str, list[float]]]  # by metric and variable


class Pooled(NamedTuple):
    metrics: Metrics
    mean_of_devices: list[str]  # the metrics whose states could not be merged

    def to_json(self, prefix: str = "") -> dict[str, Any]:
        means = {f"{prefix}mean_of_devices": self.mean_of_devices} if self.mean_of_devices else {}
        return {f"{prefix}metrics": self.metrics, **means}


def summed_states(devices: Sequence[Figures]) -> States:
    """Add up the variables of each metric that is not a plain mean. One device's metrics need no pooling."""
    sums = {}
    for name, first in devices[0].states.items() if len(devices) > 1 else ():
        sizes = {key: len(values) for key, values in first.items()}
        if all({key: len(values) for key, values in each.states.get(name, {}).items()} == sizes for each in devices):
            sums[name] = {key: np.sum([each.states[name][key] for each in devices], axis=0).tolist() for key in first}
    return sums


def pool(devices: Sequence[Figures], from_states: Metrics) -> Pooled:
    """Return the fleet's metrics. `from_states` holds those that the trainer has worked out from `summed_states`."""
    if len(devices) < 2:
        return Pooled(devices[0].all_metrics if devices else {}, [])
    return merge(devices, from_states)


def merge(devices: Sequence[Figures], from_states: Metrics) -> Pooled:
    """Return the metrics from their sums, where there are any. A secure sum stands for its devices as one."""
    merged: Metrics = {}
    for name in set.intersection(*(set(each.means) for each in devices)):
        total, count = np.sum([each.means[name] for each in devices], axis=0).tolist()
        merged |= finite({name: total / count}) if count > 0 else {}
    merged |= from_states
    averaged = average_metrics((each.metrics, each.examples) for each in devices) | _average_vectors(devices)
    return Pooled(finite(averaged | merged), sorted(averaged.keys() - merged.keys()))


def average_metrics(reports: Iterable[tuple[Mapping[str, float], int]]) -> dict[str, float]:
    """Average each metric over the devices that report it, weighted by their examples."""
    by_name: dict[str, list[tuple[float, int]]] = {}
    for metrics, examples in reports:
        for name, value in metrics.items():
            by_name.setdefault(name, []).append((value, examples))
    return {
        name: float(np.average([v for v, _ in pairs], weights=[n for _, n in pairs])) for name, pairs in by_name.items()
    }


def _average_vectors(devices: Sequence[Figures]) -> Metrics:
    averages = {}
    for name in {name: None for each in devices for name in each.vectors}:
        having = [each for each in devices if name in each.vectors]
        if len({len(each.vectors[name]) for each in having}) == 1:
            weights = [each.examples for each in having]
            averages[name] = np.average([each.vectors[name] for each in having], 0, weights).tolist()
    return averages


class Meter:
    """Adds up what each device's requests have cost since the last round ended."""

    def __init__(self) -> None:
        self._costs: dict[str, dict[str, Any]] = {}

    def add(self, name: str, reply: Packet | Failure) -> None:
        if isinstance(reply, Packet) and "telemetry" in reply.header:
            with suppress(ValidationError):  # a broken sensor is no reason to lose an update
                cost = Telemetry.model_validate(reply.header["telemetry"]).model_dump(exclude_none=True)
                self._costs[name] = _together(self._costs[name], cost) if name in self._costs else cost

    def charge(self, line: dict[str, Any]) -> dict[str, Any]:
        """Return the line with these costs in it. The rest of the round's seconds count as a device's waiting."""
        costs, self._costs, devices = self._costs, {}, {}
        for name, device in line["devices"].items():
            parts = [part for part in (device.get("telemetry"), costs.get(name)) if part]
            if parts:
                cost = _together(*parts) if len(parts) == 2 else parts[0]
                busy = {phase: spent for phase, spent in cost["seconds"].items() if phase != "waiting"}
                seconds = busy | {"waiting": max(0, line["seconds"] - sum(busy.values()))}
                device = device | {"telemetry": _rounded(cost | {"seconds": _rounded(seconds)})}
            devices[name] = device
        return line | {"devices": devices}


def _together(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Merge the costs of two requests. The loads are those of the request that trained, or else of the later one."""
    cost = second | first if "training" in first["seconds"] else first | second
    for name in first.keys() & second.keys():
        one, other = first[name], second[name]
        if name in SUMMED:
            cost[name] = one + other
        elif name in HIGHEST:
            cost[name] = max(one, other)
        elif name == "throttled":
            cost[name] = sorted({*one, *other})
        elif name == "seconds":
            cost[name] = {phase: one.get(phase, 0) + other.get(phase, 0) for phase in one | other}
    return cost


def _rounded(figures: dict[str, Any]) -> dict[str, Any]:
    return {name: round(value, 3) if isinstance(value, float) else value for name, value in figures.items()}
