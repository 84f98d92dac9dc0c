"""The metrics of a comparison, as far as a device can know them from its request."""

from functools import cached_property
from typing import Any

from meadow.protocol.requests import MetricTerm
from meadow.trainer.formulas import Formula


class MetricTerms:
    def __init__(self, targets: list[dict[str, Any]], terms: dict[str, list[MetricTerm]], tested: str) -> None:
        self.targets, self.terms, self.tested = targets, terms, tested
        self.formulas = {name: Formula(each, targets) for name, each in terms.items()}

    @property
    def formula(self) -> Formula:
        """That of the tested metric."""
        return self.formulas[self.tested]

    @cached_property
    def step(self) -> float:
        """How much one example adds to the tested metric's sum, where it is simply right or wrong. Otherwise 0."""
        terms = self.terms[self.tested]
        is_counted = all(self.targets[at]["kind"] == "classes" for at, _, _ in terms)
        return terms[0][2] if is_counted and self.formula.is_share and self.formula.is_mean else 0

    @property
    def is_in_units(self) -> bool:
        """Whether the tested metric is an error of a quantity, whose size says nothing by itself."""
        return not self.formula.higher_is_better and all(
            self.targets[at]["kind"] in ("values", "anomalies") and measure != "false_alarms"
            for at, measure, _ in self.terms[self.tested]
        )

    def is_within_devices(self, metric: str) -> bool:
        """Whether the metric is the mean of the devices' own figures."""
        return False

    def notes(self) -> list[str]:
        return []
