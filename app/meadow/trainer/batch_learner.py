"""The part of a learner that needs no framework: a round's epochs, and the scores that follow from predictions."""

from collections import Counter
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

import numpy as np

from meadow.trainer.backend import BaseLearner, BatchSize
from meadow.trainer.baseline import baseline_of
from meadow.trainer.batches import Examples
from meadow.trainer.budget import Budget
from meadow.trainer.errors import Refusal
from meadow.trainer.predictions import chosen_classes

FULL = "full"
PIECE = 32  # examples at a time, under `batch_size: full`
MOST_CELLS = 100_000  # of a confusion matrix, so that it fits in a reply


class BatchLearner(BaseLearner):
    """A subclass supplies `predict`, training and evaluation."""

    def confusion(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> List[List[int]]:
        counts: Any = Counter()
        classes = len(self.definition["schema"]["classes"])
        if classes:
            for (output,), (y,) in self._predictions(examples, examples.in_order_for(steps), batch_size, steps):
                predicted = chosen_classes(output, self.encoder.outputs, classes).reshape(-1)
                if len(predicted) == len(y):
                    counts.update(zip(self.encoder.class_indices(y).tolist(), predicted.tolist()))
        return [[*pair, count] for pair, count in counts.most_common(MOST_CELLS)]

    def baseline(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> Dict[str, Any]:
        schema, rows = self.definition["schema"], examples.in_order_for(steps)
        if schema["classes"] or schema.get("anomalies"):
            return {}
        return baseline_of(self._predictions(examples, rows, batch_size, steps), self.encoder, schema, examples, rows)

    def anomaly_scores(self, examples: Examples, batch_size: BatchSize) -> Any:
        pairs = self._predictions(examples, examples.rows, batch_size, None)
        errors = (np.asarray(output, "float64").reshape(y.shape) - y for (output,), (y,) in pairs)
        return np.concatenate([np.zeros(0), *(np.square(each).reshape(len(each), -1).mean(1) for each in errors)])

    def _predictions(
        self, examples: Examples, rows: Any, batch_size: BatchSize, steps: Optional[int]
    ) -> Iterator[Tuple[List[Any], List[Any]]]:
        """Yield each batch's outputs and targets, as lists with an entry for each target."""
        for x, y in self.encoder.batches(examples, rows, at_once(batch_size), steps):
            yield self.encoder.by_target(self.predict(x)), self.encoder.by_target(y)

    def _loss(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> float:
        metrics = self.evaluate(examples, batch_size, steps)["metrics"]
        if "loss" not in metrics:
            hint = "Give the model a test_step that returns `loss`, or choose another strategy."
            raise Refusal("the strategy weighs devices by their loss, and the model's test_step gives none", hint)
        return float(metrics["loss"])


def run_epochs(
    run: Callable[[Any], Dict[str, Any]],
    examples: Examples,
    epochs: int,
    batch_size: BatchSize,
    seed: int,
    budget: Budget,
) -> Dict[str, Any]:
    """Call `run` with each epoch's shuffled rows until the `budget` is spent, and return its last result.

    Where a time budget or a limit applies, the result says what share of the work was `done`.
    """
    shuffler, done = np.random.RandomState(seed), 0.0
    for _ in range(epochs):
        result = run(shuffler.permutation(examples.rows))
        done += 1 if batch_size == FULL else result["examples"] / len(examples.rows)
        if budget.is_spent():
            break
    if budget.stopped_by:
        result["stopped_by"] = budget.stopped_by
    elif not budget.is_limited:
        return result
    return dict(result, examples=len(examples.rows), done=done / epochs)


def at_once(batch_size: BatchSize) -> int:
    return PIECE if batch_size == FULL else int(batch_size)
