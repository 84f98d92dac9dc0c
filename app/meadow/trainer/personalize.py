"""Tunes the shared model on one device's data, and chooses between the two on validation data."""

from typing import Any, Dict, Optional

import numpy as np

from meadow.trainer.backend import Backend, BaseLearner, BatchSize
from meadow.trainer.batches import Examples
from meadow.trainer.validation import validation_split

FEWEST_TO_CHOOSE = 5  # validation examples


def personalize(
    backend: Backend,
    learner: BaseLearner,
    examples: Examples,
    batch_size: BatchSize,
    learning_rate: Optional[float],
    seed: int,
    epochs: int,
    time_limit: Optional[float],
) -> Dict[str, Any]:
    """Tune the learner's shared weights on `examples`, and return which model is `chosen` and why.

    The learner is left with the tuned weights, whichever is chosen.
    """
    fitting, validation = validation_split(examples, bool(learner.definition["schema"]["classes"]))
    shared, count = learner.weights.flat(), len(validation.rows)
    before = learner.evaluate(validation, batch_size, None)["metrics"] if count else {}
    learner.train(fitting, 3 * epochs, batch_size, learning_rate, seed, time_budget=time_limit and time_limit / 2)
    blend = (np.frombuffer(shared, "<f4") + np.frombuffer(learner.weights.flat(), "<f4")) / 2
    reason = None
    if np.isfinite(blend).all():
        learner.weights.set_flat(blend.tobytes())
    else:
        learner.weights.set_flat(shared)
        reason = "tuning diverged"
    after = learner.evaluate(validation, batch_size, None)["metrics"] if count else {}
    if not reason and count < FEWEST_TO_CHOOSE:
        reason = "too few examples to compare the models"
    elif not reason and not after.get("loss", 0) < before.get("loss", 0):
        reason = "the tuned model was no better on validation data"
    scores = {"examples": count, "shared": before, "personal": after}
    return {"chosen": "shared" if reason else "personal", "validation": scores, "reason": reason}
