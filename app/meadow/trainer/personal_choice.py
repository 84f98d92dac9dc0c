"""Chooses between the shared and the tuned model on validation data. A tie goes to the shared model."""

import math
import time
from typing import Dict, NamedTuple, Optional, Tuple

from meadow.trainer.backend import BaseLearner, BatchSize
from meadow.trainer.batches import Examples

FEWEST = 10  # validation examples
TRIAL = 128  # examples, scored to find how many more there is time for
LEAST_GAIN = 0.01  # of the loss
CLEAR_GAIN = 0.1  # of the loss, between classifiers that are equally accurate


class Scores(NamedTuple):
    metrics: Dict[str, float]
    accuracy: Optional[float] = None  # a classifier's, with the run's class weights


def validation_scores(
    learner: BaseLearner, examples: Examples, batch_size: BatchSize, until: float = math.inf
) -> Tuple[Scores, Examples]:
    """Score as many of the first `examples` as can be by the time `until`. Return the scores and those examples."""
    if len(examples.rows) > TRIAL and until < math.inf:
        started = time.monotonic()
        _scores(learner, examples.only(examples.rows[:TRIAL]), batch_size)
        now = time.monotonic()
        examples = examples.only(examples.rows[: max(TRIAL, int(TRIAL * (until - now) / max(now - started, 1e-6)))])
    return _scores(learner, examples, batch_size), examples


def reason_to_keep_shared(shared: Scores, tuned: Scores, examples: int) -> Optional[str]:
    """Return why the shared model is chosen, or None if the tuned model is."""
    if examples < FEWEST:
        return f"{examples} validation example(s) are too few to compare the models"
    error = next((name for name in ("loss", "mae") if name in shared.metrics), None)
    if shared.accuracy is not None and tuned.accuracy is not None and abs(shared.accuracy - tuned.accuracy) > 1e-9:
        is_better = tuned.accuracy > shared.accuracy
    elif error:
        least = LEAST_GAIN if shared.accuracy is None else CLEAR_GAIN
        is_better = shared.metrics[error] - tuned.metrics[error] > least * abs(shared.metrics[error])
    elif shared.accuracy is None:
        return "the model's test_step gives no loss to compare the models by"
    else:
        is_better = False
    return None if is_better else "the tuned model was no better on validation data"


def _scores(learner: BaseLearner, examples: Examples, batch_size: BatchSize) -> Scores:
    if not len(examples.rows):
        return Scores({})
    schema, metrics = learner.definition["schema"], learner.evaluate(examples, batch_size, None)["metrics"]
    cells = learner.confusion(examples, batch_size, None) if schema["classes"] else []
    weights = schema.get("class_weights") or [1] * len(schema["classes"])
    total = sum(weights[true] * count for true, _, count in cells)
    right = sum(weights[true] * count for true, predicted, count in cells if true == predicted)
    return Scores(metrics, right / total if total else None)
