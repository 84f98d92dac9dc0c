"""Reddi et al., "Adaptive Federated Optimization", algorithm 2, with devices weighted as in its experiments."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from meadow.strategies.arguments import AboveZero, Decay
from meadow.strategies.fedavg import FedAvg, Update, Vector


@dataclass
class FedAdagrad(FedAvg):
    server_learning_rate: AboveZero = 0.03
    beta_1: Decay = 0.0
    tau: AboveZero = 1e-3

    def step(self, weights: Vector, updates: Sequence[Update]) -> Vector:
        delta = self.combine(updates) - weights
        self.state["m"] = m = self.beta_1 * self.state.get("m", 0.0) + (1 - self.beta_1) * delta
        self.state["v"] = v = self.second_moment(self.state.get("v", np.full_like(delta, self.tau) ** 2), delta**2)
        step: Vector = m / (np.sqrt(v) + self.tau)
        return weights + self.server_learning_rate * step

    def second_moment(self, v: Vector, square: Vector) -> Vector:
        return v + square


@dataclass
class FedAdam(FedAdagrad):
    server_learning_rate: AboveZero = 0.01
    beta_1: Decay = 0.9
    beta_2: Decay = 0.99

    def second_moment(self, v: Vector, square: Vector) -> Vector:
        return self.beta_2 * v + (1 - self.beta_2) * square


@dataclass
class FedYogi(FedAdam):
    def second_moment(self, v: Vector, square: Vector) -> Vector:
        direction: Vector = np.sign(v - square)
        return v - (1 - self.beta_2) * square * direction
