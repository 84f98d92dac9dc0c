"""Li et al., "Fair Resource Allocation in Federated Learning", algorithm 2."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from meadow.strategies.arguments import AboveZero, AtLeastZero
from meadow.strategies.fedavg import FedAvg, Update, Vector

SMALLEST_LOSS = 1e-10


@dataclass
class QFedAvg(FedAvg):
    q: AtLeastZero = 0.2
    lipschitz: AboveZero = 0.1

    def device_options(self) -> dict[str, Any]:
        return {"loss_before": True}

    def step(self, weights: Vector, updates: Sequence[Update]) -> Vector:
        losses = np.maximum([update.metrics.get("loss_before", 0) for update in updates], SMALLEST_LOSS)
        deltas, curvature = np.zeros(len(weights)), 0.0
        gradient = np.empty(len(weights))  # reused, since it is twice the model's size
        for update, loss in zip(updates, losses, strict=True):
            gradient = np.multiply(np.subtract(weights, update.weights, out=gradient), self.lipschitz, out=gradient)
            share = (loss / losses.max()) ** self.q  # the largest loss cancels, and keeps the power finite
            curvature += share * (self.q * (gradient @ gradient) / loss + self.lipschitz)
            deltas += np.multiply(gradient, share, out=gradient)
        deltas /= -curvature
        deltas += weights
        return deltas
