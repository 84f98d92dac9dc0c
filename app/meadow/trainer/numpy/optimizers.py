"""One round's optimizer: FedProx's term, clipping, weight decay and the update, as the run's framework orders them.

Its description has a `name`, a `learning_rate` or a `schedule`, any clipping, and the framework's own arguments.
`share_of_rate` is the part of a rate from the settings that the tensors get, where that is not all of it.
"""

from typing import Any, Dict, Optional

import numpy as np

from meadow.trainer.numpy import keras_updates, pytorch_updates
from meadow.trainer.numpy.description import Spec
from meadow.trainer.numpy.keras_updates import Step
from meadow.trainer.numpy.schedules import SCHEDULES
from meadow.trainer.numpy.weights import Tensors

PYTORCH_NORM_EPSILON = 1e-6


class Optimizer:
    def __init__(
        self, description: Spec, tensors: Tensors, rate: Optional[float] = None, mu: float = 0, steps_before: int = 0
    ) -> None:
        """A `rate` replaces the optimizer's own, and its schedule."""
        self._options, self._is_keras = description["optimizer"], description["framework"] == "tensorflow"
        self._update = (keras_updates.UPDATES if self._is_keras else pytorch_updates.UPDATES)[self._options["name"]]
        self._tensors, self._fixed_rate, self._mu, self._steps_before = tensors, rate, mu, steps_before
        self._start = {at: each.copy() for at, each in tensors.items()} if mu else {}
        self._states: Dict[int, Dict[str, Any]] = {at: {} for at in tensors}
        self._steps = 0

    def rate(self) -> float:
        """Return the learning rate of the next step."""
        schedule = self._options.get("schedule")
        if schedule and not self._fixed_rate:
            return SCHEDULES[schedule["kind"]](schedule, self._steps_before + self._steps)
        if self._fixed_rate:
            return float(self._fixed_rate * self._options.get("share_of_rate", 1))
        return float(self._options["learning_rate"])

    def step(self, gradients: Tensors, rate: Optional[float] = None) -> None:
        """Change the tensors that have a gradient."""
        rate, decay = self.rate() if rate is None else rate, self._options.get("weight_decay")
        self._steps += 1
        if self._mu:
            gradients = {at: g + self._mu * (self._tensors[at] - self._start[at]) for at, g in gradients.items()}
        for at, gradient in self._clipped(gradients).items():
            tensor = self._tensors[at]
            if decay and not (self._is_keras or self._options["name"] == "adamw"):
                gradient = gradient + decay * tensor
            elif decay and at not in self._options.get("without_decay", ()):
                tensor -= tensor * decay * rate
            tensor -= self._update(Step(self._options, self._states[at], gradient, rate, self._steps))

    def progress(self) -> Dict[str, int]:
        """Return the round's `steps`, if a schedule needs them."""
        return {"steps": self._steps} if self._options.get("schedule") else {}

    def _clipped(self, gradients: Tensors) -> Tensors:
        value, norm, together = (self._options.get(key) for key in ("clipvalue", "clipnorm", "global_clipnorm"))
        if value:
            gradients = {at: np.clip(each, -value, value) for at, each in gradients.items()}
        if norm:
            gradients = {at: each * self._shrinking(norm, norm_of({at: each})) for at, each in gradients.items()}
        if together:
            factor = self._shrinking(together, norm_of(gradients))
            gradients = {at: each * factor for at, each in gradients.items()}
        return gradients

    def _shrinking(self, most: float, norm: float) -> float:
        return most / max(norm + (0 if self._is_keras else PYTORCH_NORM_EPSILON), most)


def norm_of(tensors: Tensors) -> float:
    return float(np.sqrt(sum(np.square(each, dtype="float64").sum() for each in tensors.values())))
