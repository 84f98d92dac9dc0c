"""FedAvg, from McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[Any]


@dataclass(frozen=True)
class Update:
    device: str
    weights: Vector
    examples: int
    metrics: Mapping[str, float] = field(default_factory=dict)


class FedAvg:
    """The updates come sorted by device, so their order of arrival cannot matter."""

    round = 0  # the round being aggregated

    @cached_property
    def state(self) -> dict[str, Vector]:
        """What must outlast a round. It is saved with each checkpoint."""
        return {}

    def device_options(self) -> dict[str, Any]:
        """`mu` adds FedProx's term to the devices' loss, and `loss_before` adds that figure to their metrics."""
        return {}

    def combine(self, updates: Sequence[Update]) -> Vector:
        """The devices' consensus. Statistics, such as batch normalisation's, get this alone."""
        total = np.zeros(len(updates[0].weights), np.float64)
        for update in updates:
            total += update.weights * np.float64(update.examples)
        return total / sum(update.examples for update in updates)

    def step(self, weights: Vector, updates: Sequence[Update]) -> Vector:
        """The next trainable weights, from those that the round began with."""
        return self.combine(updates)
