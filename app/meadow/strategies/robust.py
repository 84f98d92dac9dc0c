"""Yin et al., "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates"."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from meadow.strategies.arguments import AtLeastZero
from meadow.strategies.fedavg import FedAvg, Update, Vector

VALUES_AT_ONCE = 1 << 22


@dataclass
class Median(FedAvg):
    def combine(self, updates: Sequence[Update]) -> Vector:
        return _mean_of_the_middle(updates, (len(updates) - 1) // 2)


@dataclass
class TrimmedMean(FedAvg):
    beta: Annotated[AtLeastZero, Field(lt=0.5)] = 0.2

    def combine(self, updates: Sequence[Update]) -> Vector:
        cut = int(round(self.beta * len(updates), 9))
        return _mean_of_the_middle(updates, min(cut, (len(updates) - 1) // 2))  # rounding may have reached a half


def _mean_of_the_middle(updates: Sequence[Update], cut: int) -> Vector:
    """Average each weight over the devices, without its `cut` largest and `cut` smallest values."""
    means, step = np.empty(len(updates[0].weights)), max(1, VALUES_AT_ONCE // len(updates))
    for start in range(0, len(means), step):
        values = np.sort([update.weights[start : start + step] for update in updates], axis=0)
        means[start : start + step] = values[cut : len(updates) - cut].mean(axis=0, dtype=np.float64)
    return means
