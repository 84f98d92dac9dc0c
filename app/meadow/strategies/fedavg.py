"""FedAvg, from McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data"."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meadow.strategies.mean import RunningMean

Vector = NDArray[Any]
LEAST_DONE = 0.1  # or a device that took one step would hold the model where it is


@dataclass(frozen=True)
class Update:
    device: str
    weights: Vector
    examples: int
    metrics: Mapping[str, float] = field(default_factory=dict)
    done: float = 1.0  # the share of its steps that it took within the time budget

    @property
    def say(self) -> float:
        """Its weight in the mean. A device that was cut short has moved less far, and makes up for it here."""
        return self.examples / math.sqrt(max(self.done, LEAST_DONE))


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
        if len(updates) == 1:
            return updates[0].weights.astype(np.float64)
        mean = RunningMean(len(updates[0].weights))
        for update in updates:
            mean.add(update.weights, update.say)
        return mean.value()

    def step(self, weights: Vector, updates: Sequence[Update]) -> Vector:
        """The next trainable weights, from those that the round began with."""
        return self.combine(updates)
