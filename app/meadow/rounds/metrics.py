"""The fleet's metrics: those that Keras would give on all devices' examples at once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from meadow.aggregation.pipeline import average_metrics
from meadow.protocol.replies import Figures, Metrics, finite

States = dict[str, dict[str, list[float]]]  # by metric and variable


class Pooled(NamedTuple):
    metrics: Metrics
    mean_of_devices: list[str]  # those whose states could not be merged

    def to_json(self, prefix: str = "") -> dict[str, Any]:
        means = {f"{prefix}mean_of_devices": self.mean_of_devices} if self.mean_of_devices else {}
        return {f"{prefix}metrics": self.metrics, **means}


def pool(devices: Sequence[Figures], results_of: Callable[[States], Metrics]) -> Pooled:
    """Add up the devices' states. `results_of` has Keras work out all but the plain means from the sums."""
    if len(devices) < 2:
        return Pooled(devices[0].all_metrics if devices else {}, [])
    merged: Metrics = {}
    for name in set.intersection(*(set(each.means) for each in devices)):
        total, count = np.sum([each.means[name] for each in devices], axis=0).tolist()
        merged |= finite({name: total / count}) if count > 0 else {}
    if states := _summed([each.states for each in devices]):
        merged |= results_of(states)
    averaged = average_metrics((each.metrics, each.examples) for each in devices) | _average_vectors(devices)
    return Pooled(finite(averaged | merged), sorted(averaged.keys() - merged.keys()))


def _summed(devices: Sequence[States]) -> States:
    sums = {}
    for name, first in devices[0].items():
        sizes = {key: len(values) for key, values in first.items()}
        if all({key: len(values) for key, values in each.get(name, {}).items()} == sizes for each in devices):
            sums[name] = {key: np.sum([each[name][key] for each in devices], axis=0).tolist() for key in first}
    return sums


def _average_vectors(devices: Sequence[Figures]) -> Metrics:
    averages = {}
    for name in {name: None for each in devices for name in each.vectors}:
        having = [each for each in devices if name in each.vectors]
        if len({len(each.vectors[name]) for each in having}) == 1:
            weights = [each.examples for each in having]
            averages[name] = np.average([each.vectors[name] for each in having], 0, weights).tolist()
    return averages
