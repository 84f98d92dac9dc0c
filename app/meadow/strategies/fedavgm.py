"""Hsu et al., "Measuring the Effects of Non-Identical Data Distribution for Federated Visual Classification"."""

from collections.abc import Sequence
from dataclasses import dataclass

from meadow.strategies.arguments import AboveZero, Decay
from meadow.strategies.fedavg import FedAvg, Update, Vector


@dataclass
class FedAvgM(FedAvg):
    momentum: Decay = 0.5
    server_learning_rate: AboveZero = 1.0

    def step(self, weights: Vector, updates: Sequence[Update]) -> Vector:
        self.state["v"] = self.momentum * self.state.get("v", 0.0) + weights - self.combine(updates)
        return weights - self.server_learning_rate * self.state["v"]
