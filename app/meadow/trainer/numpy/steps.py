"""Runs one batch through a light model: for its outputs, its metrics or its gradients."""

from typing import Any, List, Optional, Tuple

from meadow.trainer.batches import Encoder
from meadow.trainer.front.base import Features, Front, arrays_of
from meadow.trainer.numpy.description import Spec
from meadow.trainer.numpy.head import Head
from meadow.trainer.numpy.metrics import Metrics
from meadow.trainer.numpy.objective import Objective
from meadow.trainer.numpy.weights import Tensors, Weights


class Steps:
    def __init__(self, description: Spec, weights: Weights, encoder: Encoder, front: Optional[Front]) -> None:
        self._outputs, self._encoder, self._front = description["outputs"], encoder, front
        self._head, self.objective = Head(description, weights), Objective(description, weights)

    def features(self, x: Any) -> Features:
        """Return the head's inputs, for a batch that holds either them or the model's inputs."""
        if isinstance(x, Features):
            return x
        return Features(self._front.compute(x) if self._front else arrays_of(x))

    def outputs(self, x: Any) -> List[Any]:
        values = self._head.forward(self.features(x)).values
        return [values[at] for at in self._outputs]

    def score(self, x: Any, y: Any, metrics: Metrics) -> int:
        """Count the batch in the `metrics`, and return its size."""
        values, targets = self._head.forward(self.features(x)).values, self._encoder.ordered(y)
        self._count(metrics, values, targets, self.objective.loss(values, targets, None)[0])
        return len(targets[0])

    def gradients(
        self, x: Any, y: Any, random: Any, by_class: Optional[Any], metrics: Optional[Metrics] = None
    ) -> Tuple[int, Tensors]:
        """Return the batch's size, and the gradients of its training loss without the penalty."""
        done, targets = self._head.forward(self.features(x), random), self._encoder.ordered(y)
        weights = None if by_class is None else by_class[self._encoder.class_indices(targets[0])]
        loss, of_values = self.objective.loss(done.values, targets, weights)
        if metrics:
            self._count(metrics, done.values, targets, loss)
        return len(targets[0]), self._head.backward(done, of_values)

    def _count(self, metrics: Metrics, values: List[Any], targets: List[Any], loss: float) -> None:
        mean = loss / len(targets[0]) if self.objective.is_sum else loss
        metrics.update(values, targets, mean + self.objective.penalty())
