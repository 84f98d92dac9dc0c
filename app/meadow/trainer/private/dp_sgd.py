"""One round of DP-SGD (Abadi et al., 2016), in any framework. The node chooses the plan, and accounts for it."""

import logging
import math
from typing import Any, Dict, NamedTuple, Optional

import numpy as np

from meadow.trainer.backend import BaseLearner, BatchSize
from meadow.trainer.batch_learner import FULL, at_once
from meadow.trainer.batches import Examples
from meadow.trainer.budget import Budget
from meadow.trainer.errors import Refusal, is_out_of_memory
from meadow.trainer.manifest import WIRE_TYPE
from meadow.trainer.private.defaults import default_rate
from meadow.trainer.private.entropy import add_noise, poisson_sample
from meadow.trainer.private.steps import PrivateSteps
from meadow.trainer.private.usable import usable_rows

log = logging.getLogger(__name__)


class Plan(NamedTuple):
    sampling_rate: float
    noise: float  # the noise's deviation, as a multiple of `clip`
    clip: float
    steps: int
    divisor: float  # of each step's sum. It is fixed, since the batch's true size is secret


def train_privately(
    learner: BaseLearner,
    examples: Examples,
    privacy: Dict[str, Any],
    batch_size: BatchSize = FULL,
    learning_rate: Optional[float] = None,
    mu: float = 0,
    loss_before: bool = False,
    time_budget: Optional[float] = None,
    steps_before: int = 0,
    **_: Any,  # epochs, steps and seed decide nothing
) -> Dict[str, Any]:
    """Take the plan's steps, or fewer if time runs out. The result has no metrics and no count of examples.

    `batch_size` only limits how many examples are in memory at once.
    """
    plan = _checked(Plan(**privacy))
    if loss_before:
        problem = "the strategy weighs devices by their training loss, which privacy withholds"
        raise Refusal(problem, "Choose another strategy.")
    steps, before = learner.private_steps(), learner.weights.flat()
    learning_rate = learning_rate or default_rate(learner.definition, steps.has_own_optimizer, plan.steps, plan.clip)
    steps.start_round(learning_rate, mu, steps_before)
    # A fault that needs no data is reported here. From now on, an example that fails is left out.
    steps.clipped_sum(*learner.encoder.blank_batch(), plan.clip)
    gradients = Gradients(learner, steps, examples, plan, min(steps.piece, at_once(batch_size)))
    budget, taken = Budget(time_budget, warm=True), 0
    for _step in budget.allows(range(plan.steps)):
        steps.apply(gradients.noised_mean())
        taken += 1
    result: Dict[str, Any] = dict(steps.end_round(), metrics={})
    _restore_statistics(learner, before)
    if gradients.left_out:
        log.warning("%d sampled example(s) did not fit the schema or the model, and were left out", gradients.left_out)
    if budget.stopped_by:
        result["stopped_by"] = budget.stopped_by
    return dict(result, done=taken / plan.steps) if budget.stopped_by or budget.is_limited else result


class Gradients:
    def __init__(self, learner: BaseLearner, steps: PrivateSteps, examples: Examples, plan: Plan, piece: int) -> None:
        self._learner, self._steps, self._examples, self._plan = learner, steps, examples, plan
        self._piece = piece
        self.left_out = 0  # for the device's own log

    def noised_mean(self) -> Any:
        """Return one step's gradient. An empty batch gets its noise too."""
        plan, piece = self._plan, self._piece
        batch, total = poisson_sample(self._examples.rows, plan.sampling_rate), np.zeros(self._steps.size)
        for start in range(0, len(batch), piece):
            self._add(total, batch[start : start + piece])
        add_noise(total, plan.noise * plan.clip)
        total /= plan.divisor
        return total.astype("float32")  # rounding after the noise hides its lowest bits

    def _add(self, total: Any, rows: Any) -> None:
        """Add the examples' clipped gradients. If that fails, add them one by one, without those that fail."""
        try:
            usable = usable_rows(self._examples, rows, self._learner.definition["schema"])
            for x, y in self._learner.encoder.batches(self._examples, usable, len(rows)):
                summed = self._steps.clipped_sum(x, y, self._plan.clip)
                if not np.isfinite(summed).all():
                    raise FloatingPointError("a gradient is not finite")
                total += summed
            self.left_out += len(rows) - len(usable)
        except (Exception, SystemExit) as error:  # the user's code may raise anything
            if is_out_of_memory(error) or (isinstance(error, Exception) and self._steps.is_machine_error(error)):
                raise
            if len(rows) > 1:
                for at in range(len(rows)):
                    self._add(total, rows[at : at + 1])
                return
            if not self.left_out:
                log.warning("an example is left out of training", exc_info=True)
            self.left_out += 1


def _checked(plan: Plan) -> Plan:
    is_finite = all(math.isfinite(value) and value >= 0 for value in plan)
    if not (is_finite and 0 < plan.sampling_rate <= 1 and plan.clip and plan.divisor and plan.steps):
        raise Refusal(f"the plan for private training is not valid: {plan}", "Check training.privacy.")
    return plan


def _restore_statistics(learner: BaseLearner, before: bytes) -> None:
    """Undo any change to the tensors that are sent but get no noise. A model that changes them is refused earlier."""
    sent = [entry for entry in learner.weights.manifest if entry["kind"] != "frozen"]
    is_statistic = [entry["kind"] != "trainable" for entry in sent]
    if any(is_statistic):
        places = np.repeat(is_statistic, [int(np.prod(entry["shape"])) for entry in sent])
        old, new = np.frombuffer(before, WIRE_TYPE), np.frombuffer(learner.weights.flat(), WIRE_TYPE)
        learner.weights.set_flat(np.where(places, old, new).tobytes())
