"""A strategy that replaces the last device's update with noise, then lets a built-in strategy combine the updates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from meadow.strategies import FedAvg, Update
from meadow.strategies.catalogue import BUILT_IN
from meadow.strategies.fedavg import Vector

SCALE = 10  # times the standard deviation of that device's real weights


class Noisy(FedAvg):
    def __init__(self, strategy: str) -> None:
        self._strategy = BUILT_IN[strategy]()

    def combine(self, updates: Sequence[Update]) -> Vector:
        *honest, last = updates
        noise = np.random.default_rng(self.round).normal(0, SCALE * last.weights.std(), len(last.weights))
        return self._strategy.combine([*honest, replace(last, weights=noise)])
