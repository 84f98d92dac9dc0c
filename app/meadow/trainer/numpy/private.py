"""DP-SGD's steps for a light model. Each example runs through the head alone."""

import math
from typing import Any, Dict, Optional

import numpy as np

from meadow.trainer.front.base import rows_of
from meadow.trainer.numpy.description import Spec, not_light
from meadow.trainer.numpy.optimizers import Optimizer, norm_of
from meadow.trainer.numpy.steps import Steps
from meadow.trainer.numpy.weights import Weights, split
from meadow.trainer.private.entropy import secret_seeds
from meadow.trainer.private.steps import MOST_AT_ONCE, PrivateSteps


class NumPyPrivateSteps(PrivateSteps):
    piece = MOST_AT_ONCE

    def __init__(self, description: Spec, schema: Dict[str, Any], weights: Weights, steps: Steps) -> None:
        """Raise Refusal if the head cannot train privately."""
        if any(each["kind"] == "batch_norm" and not each.get("frozen") for each in description["layers"]):
            raise not_light("batch normalization mixes examples, which training.privacy forbids", "Remove that layer.")
        if "has_own_optimizer" not in description:
            raise not_light("the server has not proved its private steps", "Start a new run.")
        self._description, self._tensors, self._steps = description, weights.trainable, steps
        self._shapes = {at: each.shape for at, each in self._tensors.items()}
        self._by_class = np.array(schema["class_weights"], "float32") if schema.get("class_weights") else None
        self._optimizer = Optimizer(description, self._tensors)
        self.has_own_optimizer = description["has_own_optimizer"]
        self.size = sum(each.size for each in self._tensors.values())

    def start_round(self, learning_rate: Optional[float], mu: float, steps_before: int) -> None:
        self._optimizer = Optimizer(self._description, self._tensors, learning_rate, mu, steps_before)

    def clipped_sum(self, x: Any, y: Any, clip: float) -> Any:
        total, features = np.zeros(self.size), self._steps.features(x)
        sums, random = split(total, self._shapes), np.random.RandomState(secret_seeds(2).view("uint32"))
        with np.errstate(all="ignore"):
            for row in range(len(features[0])):
                example, target = (rows_of(each, slice(row, row + 1)) for each in (features, y))
                _, gradients = self._steps.gradients(example, target, random, self._by_class)
                norm = norm_of(gradients)
                for at, each in gradients.items() if math.isfinite(norm) else ():
                    sums[at] += each.astype("float64") * (clip / max(norm, clip))
        return total

    def apply(self, gradient: Any) -> None:
        gradients = split(np.asarray(gradient, "float32"), self._shapes)
        self._steps.objective.add_penalty(gradients)
        self._optimizer.step(gradients)

    def end_round(self) -> Dict[str, Any]:
        return self._optimizer.progress()

    def is_machine_error(self, error: Exception) -> bool:
        return isinstance(error, OSError)
