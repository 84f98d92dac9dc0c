"""Pools the devices' sums into metrics, and into differences between models."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from meadow.comparison.metric_terms import MetricTerms
from meadow.comparison.paired_test import CHANCE, PairedSums
from meadow.data.arrays import Array
from meadow.protocol.measure_reply import Measured
from meadow.trainer.formulas import dense

ROUNDING = 1e-12  # relative: a smaller difference comes from the order of additions
CHANCE_OF_A_FALSE_VETO = 0.05  # for the whole fleet, so each device's share shrinks as the fleet grows
MUCH_WORSE = 0.1  # for a metric without units, such as accuracy
MUCH_MORE_ERROR = 0.25  # as a share of the device's error with the live model


class Version(NamedTuple):
    """A model as a device may have it."""

    model: int  # its index among the models
    is_personal: bool = False


Serving = Mapping[str, Version]  # by device


@dataclass(frozen=True)
class Answer:
    versions: list[Version]
    measured: Measured

    def has(self, version: Version) -> bool:
        return version in self.versions and self.measured.sums[self.versions.index(version)] is not None


@dataclass(frozen=True)
class Difference:
    """A model's tested metric, and that of the model that it is compared with."""

    score: float
    against: float
    uncertainty: float | None  # None with too few independent examples
    higher_is_better: bool

    @property
    def gain(self) -> float:
        return (self.score - self.against) * (1 if self.higher_is_better else -1)

    @property
    def is_beyond_chance(self) -> bool:
        least = ROUNDING * abs(self.against)
        return self.uncertainty is not None and abs(self.gain) > max(self.uncertainty, least)

    def to_json(self) -> dict[str, Any]:
        value, reach = self.score - self.against, self.uncertainty
        low, high = (None, None) if reach is None else (value - reach, value + reach)
        return {"difference": value, "low": low, "high": high, "beyond_chance": self.is_beyond_chance}


@dataclass
class Scores:
    metrics: MetricTerms
    answers: dict[str, Answer]
    # A metric that is no plain mean is linearised around each device's own figures in `answers`, and here the fleet's.
    around_the_fleet: dict[str, Answer] = field(default_factory=dict)

    def examples(self, serving: Serving) -> int:
        return sum(self.answers[name].measured.examples for name in serving)

    def means(self, serving: Serving, metric: str) -> Array:
        """Return the metric's sums over the number of examples."""
        total = np.zeros(self.metrics.formulas[metric].size)
        for name, version in sorted(serving.items()):
            answer = self.answers[name]
            total += dense((answer.measured.sums[answer.versions.index(version)] or {})[metric], len(total))
        return total / self.examples(serving)

    def result(self, serving: Serving, metric: str) -> float | None:
        if len(serving) > 1 and self.metrics.is_within_devices(metric):
            own = self._own_results(serving, metric)
            weights = [self.answers[name].measured.examples for name in own]
            return float(np.average(list(own.values()), weights=weights)) if own else None
        return self.metrics.formulas[metric].result(self.means(serving, metric)) if serving else None

    def results(self, serving: Serving) -> dict[str, float]:
        """Return the metrics that are defined on these devices' examples together."""
        return {name: value for name in self.metrics.formulas if (value := self.result(serving, name)) is not None}

    def difference(self, new: Serving, old: Serving, chance: float = CHANCE) -> Difference | None:
        """Compare two versions on the devices of `new`. Return None if the tested metric is undefined there."""
        metrics, old = self.metrics, {name: old[name] for name in new}
        if (score := self.result(new, metrics.tested)) is None or (against := self.result(old, metrics.tested)) is None:
            return None
        if is_within := metrics.is_within_devices(metrics.tested):
            new = {name: new[name] for name in self._own_results(new, metrics.tested)}
        answers = self.answers if metrics.formula.is_mean or is_within or len(new) == 1 else self.around_the_fleet
        uncertainty = None
        if new.keys() <= answers.keys():
            paired = (
                PairedSums.of(answers[name].measured, *map(answers[name].versions.index, (new[name], old[name])))
                for name in sorted(new)
            )
            uncertainty = PairedSums.pooled(paired).uncertainty(metrics.step, chance)
        return Difference(score, against, uncertainty, metrics.formula.higher_is_better)

    def on_device(self, name: str, new: Serving, old: Serving, chance: float = CHANCE) -> Difference | None:
        return self.difference({name: new[name]}, old, chance)

    def much_worse_on(self, name: str, new: Serving, old: Serving, devices: int) -> Difference | None:
        """Return the difference on one of so many `devices`, if it is a loss that is both large and beyond chance."""
        if (own := self.on_device(name, new, old, CHANCE_OF_A_FALSE_VETO / devices)) is None:
            return None
        relative = 0 if self.metrics.formula.is_share or own.higher_is_better else MUCH_MORE_ERROR * own.against
        is_large = -own.gain >= max(relative, 0 if self.metrics.is_in_units else MUCH_WORSE)
        return own if own.is_beyond_chance and is_large else None

    def _own_results(self, serving: Serving, metric: str) -> dict[str, float]:
        """Return the metric of each device on which it is defined."""
        results = {name: self.result({name: version}, metric) for name, version in sorted(serving.items())}
        return {name: each for name, each in results.items() if each is not None}
