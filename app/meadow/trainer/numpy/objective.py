"""The loss that a head trains on: its weighted `losses`, and the `penalties` on its weights.

A loss or a metric names the `value` and the `target` that it reads, and may keep to one `column` of both.
"""

from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from meadow.trainer.numpy.description import Spec
from meadow.trainer.numpy.head import add_to
from meadow.trainer.numpy.losses import example_losses
from meadow.trainer.numpy.weights import Tensors, Weights


def read(spec: Spec, values: List[Any], targets: List[Any]) -> Tuple[Any, Any]:
    """Return the outputs and the targets that a loss or a metric compares."""
    said, true, column = values[spec["value"]], targets[spec.get("target", 0)], spec.get("column")
    return (said, true) if column is None else (said[:, column : column + 1], true[:, column : column + 1])


class Objective:
    def __init__(self, description: Spec, weights: Weights) -> None:
        self._losses, self._framework = description["losses"], description["framework"]
        self._penalties, self._weights = description.get("penalties", []), weights
        self.is_sum = all(each.get("sum") for each in self._losses)  # over the batch, in place of the mean

    def loss(self, values: List[Any], targets: List[Any], weights: Optional[Any]) -> Tuple[float, Dict[int, Any]]:
        """Return a batch's loss without the penalty, and its gradient for the values. `weights` are the examples'."""
        total = 0.0
        gradients: Dict[int, Any] = {}
        for spec in self._losses:
            losses, gradient = example_losses(spec, self._framework, *read(spec, values, targets))
            shares = np.full(len(losses), spec.get("weight", 1) / (1 if spec.get("sum") else len(losses)), "float32")
            shares = shares if weights is None else shares * weights
            total += float(losses.astype("float64") @ shares)
            gradient = (gradient.T * shares).T
            if spec.get("column") is not None:
                column, gradient = gradient, np.zeros_like(values[spec["value"]])
                gradient[:, spec["column"]] = column[:, 0]
            add_to(gradients, spec["value"], gradient)
        return total, gradients

    def penalty(self) -> float:
        pairs = ((spec, self._weights.tensors[spec["tensor"]]) for spec in self._penalties)
        return float(sum(spec["l1"] * np.abs(each).sum() + spec["l2"] * np.square(each).sum() for spec, each in pairs))

    def add_penalty(self, gradients: Tensors) -> None:
        for spec in self._penalties:
            tensor = self._weights.tensors[spec["tensor"]]
            add_to(gradients, spec["tensor"], spec["l1"] * np.sign(tensor) + 2 * spec["l2"] * tensor)
