"""Tunes the shared model on one device's data, and chooses between the two on validation data."""

import logging
import math
import time
from typing import Any, Dict, List, NamedTuple, Optional

import numpy as np

from meadow.trainer.backend import Backend, BaseLearner, BatchSize
from meadow.trainer.batches import Examples
from meadow.trainer.distillation import MOST_EXAMPLES, Distillation, scarce_classes
from meadow.trainer.personal_choice import reason_to_keep_shared, validation_scores
from meadow.trainer.validation import validation_split

log = logging.getLogger(__name__)

ROUNDS_WORTH = 3  # tuning takes at least as many epochs as this many rounds
STEPS = 300  # and more, up to MOST_EPOCHS, until it has taken this many steps
MOST_EPOCHS = 40
AVERAGED = 3  # how many points of plain tuning's second half are averaged
PIECE = 32  # examples at a time, under `batch_size: full`
MOST_VALIDATION = 2048
LEAST_SCARCE = 0.25  # a class that is less scarce than this needs no protection


class Tuned(NamedTuple):
    weights: bytes
    done: float  # the share of the planned steps that the time limit allowed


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

    The learner is left with the tuned weights, whichever is chosen, or with the shared ones if tuning diverged.
    """
    started, limit = time.monotonic(), time_limit or math.inf
    fitting, validation = validation_split(examples, bool(learner.definition["schema"]["classes"]))
    validation = validation.only(np.random.RandomState(0).permutation(validation.rows)[:MOST_VALIDATION])
    before, validation = validation_scores(learner, validation, batch_size, started + 0.1 * limit)
    tuning = Tuning(backend, learner, batch_size, learning_rate, seed, epochs)
    tuning.find_scarce_classes(examples, started + 0.2 * limit)
    tuning_started = time.monotonic()
    tuned = tuning.run(fitting, started + 0.7 * limit)
    took = time.monotonic() - tuning_started
    has_diverged = not _load(learner, tuned.weights, tuning.shared)
    after, _ = validation_scores(learner, validation, batch_size)
    if not math.isfinite(after.metrics.get("loss", 0)):
        learner.weights.set_flat(tuning.shared)
        has_diverged, after = True, before
    reason = "tuning diverged" if has_diverged else reason_to_keep_shared(before, after, len(validation.rows))
    chosen, trained_on = "shared" if reason else "personal", len(fitting.rows)
    if not reason and tuned.done == 1 and time.monotonic() + 1.5 * took < started + 0.9 * limit:
        again = tuning.run(examples, started + 0.9 * limit)
        if again.done == 1 and _load(learner, again.weights, tuned.weights):
            trained_on = len(examples.rows)
    if tuned.done < 1:
        reason = "; ".join(filter(None, [reason, f"the time limit stopped tuning after {tuned.done:.0%} of its steps"]))
    return {
        "chosen": chosen,
        "validation": {"examples": len(validation.rows), "shared": before.metrics, "personal": after.metrics},
        "reason": reason,
        "tuning": {"method": tuning.method, "examples": trained_on, "done": tuned.done},
    }


class Tuning:
    """Tunes from the weights that the learner has at first, by the `method` that suits the device's classes."""

    def __init__(
        self,
        backend: Backend,
        learner: BaseLearner,
        batch_size: BatchSize,
        rate: Optional[float],
        seed: int,
        epochs: int,
    ) -> None:
        self.shared, self.method = learner.weights.flat(), "plain"
        self._backend, self._learner, self._batch_size = backend, learner, batch_size
        self._rate, self._seed, self._epochs = rate, seed, epochs
        self._size = PIECE if batch_size == "full" else int(batch_size)
        self._scarce: Any = None

    def find_scarce_classes(self, examples: Examples, until: float) -> None:
        """Set the `method`: distilled if a class is scarce, or blended if the model's classes cannot be distilled."""
        if all(not part.class_count and part.places == "values" for part in self._learner.encoder.parts):
            return
        self._tuner = self._backend.tuner(self._learner)
        if self._tuner is None or not self._tuner.heads:
            self.method = "blended"
            return
        self._scarce = scarce_classes(self._learner, self._tuner.heads, examples.through(None), self._size, until)
        if self._scarce.max() >= LEAST_SCARCE:
            self.method = "distilled"

    def run(self, examples: Examples, until: float) -> Tuned:
        if self.method == "distilled" and self._tuner:
            batches = math.ceil(min(len(examples.rows), MOST_EXAMPLES) / self._size)
            distillation = Distillation(self._learner, self._tuner, self._scarce, self._size, self._seed)
            inputs = examples.through(None)  # it makes up inputs, so it runs the whole model
            try:
                done = distillation.run(self.shared, inputs, batches * self._epochs_of(batches), self._rate, until)
                return Tuned(self._tuner.weights.flat(), done)
            except Exception:  # a user's model may have no gradient outside its own train_step
                log.warning("cannot distil this model, so it is tuned plainly and blended", exc_info=True)
                self.method = "blended"
        tuned = self._plainly(examples, until)
        return tuned._replace(weights=_mean(self.shared, tuned.weights)) if self.method == "blended" else tuned

    def _plainly(self, examples: Examples, until: float) -> Tuned:
        """Train as in a round. The last steps' noise is removed by averaging the weights at several points."""
        batches = 1 if self._batch_size == "full" else math.ceil(len(examples.rows) / self._size)
        epochs = self._epochs_of(batches)
        later = max(1, epochs // (2 * AVERAGED))
        stages = [epochs - (AVERAGED - 1) * later] + [later] * (AVERAGED - 1)
        self._learner.weights.set_flat(self.shared)
        points: List[bytes] = []
        done = 0.0
        for number, stage in enumerate(stages):
            left = until - time.monotonic()
            if points and left <= 0:
                break
            seed, budget = (self._seed + number) % 2**31, None if math.isinf(left) else max(left, 1e-9)
            result = self._learner.train(examples, stage, self._batch_size, self._rate, seed, time_budget=budget)
            points.append(self._learner.weights.flat())
            done += stage * result.get("done", 1)
        return Tuned(_mean(*points), round(done / epochs, 6))

    def _epochs_of(self, batches: int) -> int:
        return max(ROUNDS_WORTH * self._epochs, min(MOST_EPOCHS, math.ceil(STEPS / batches)))


def _mean(*weights: bytes) -> bytes:
    return bytes(np.mean([np.frombuffer(each, "<f4") for each in weights], 0).astype("<f4").tobytes())


def _load(learner: BaseLearner, weights: bytes, otherwise: bytes) -> bool:
    """Give the learner the `weights`. If they have diverged, give it the others and return False."""
    learner.weights.set_flat(weights)
    if np.isfinite(np.frombuffer(weights, "<f4")).all() and not learner.has_diverged():
        return True
    learner.weights.set_flat(otherwise)
    return False
