"""A model that stays warm: traced once, then trained and evaluated round after round."""

from collections import Counter
from typing import Any, Dict, Iterable, List, Optional, Sequence, Union

import numpy as np
import tensorflow as tf

from meadow.trainer.batches import Examples
from meadow.trainer.budget import Budget
from meadow.trainer.models import compile_model
from meadow.trainer.predictions import probabilities
from meadow.trainer.replicas import Replicas
from meadow.trainer.steps import Steps

FULL = "full"
PIECE = 32  # examples at a time, under `batch_size: full`
MOST_CELLS = 100_000  # so that a reply has room for them

BatchSize = Union[int, str]


class Learner:
    def __init__(self, definition: Dict[str, Any], devices: Sequence[str] = ()) -> None:
        """With several `devices`, each batch is spread over them."""
        self.definition = definition
        self._replicas = Replicas(devices)
        with self._replicas.scope():
            self.model, self.weights, self.inputs, self.encoder = compile_model(definition)
        self._steps = Steps(self.model, self.encoder.blank_batch(), self._replicas, definition.get("xla", False))
        self.computed_on = self._placement()
        self.traces = self._steps.traces
        state = self.model.optimizer.variables
        self._fresh_optimizer = [(variable, variable.numpy()) for variable in (state() if callable(state) else state)]

    def train(
        self,
        examples: Examples,
        epochs: int,
        batch_size: BatchSize,
        learning_rate: Optional[float],
        seed: int,
        steps: Optional[int] = None,
        mu: float = 0,
        loss_before: bool = False,
        time_budget: Optional[float] = None,
    ) -> Dict[str, Any]:
        """The result depends on the weights and these arguments, never on earlier rounds."""
        before = {"loss_before": self.evaluate(examples, batch_size, steps)["metrics"]["loss"]} if loss_before else {}
        for variable, value in self._fresh_optimizer:
            variable.assign(value)
        if learning_rate is not None:
            self.model.optimizer.learning_rate = learning_rate
        self._steps.reseed(seed)
        shuffler = np.random.RandomState(seed)
        step = self._steps.gather(mu) if batch_size == FULL else self._steps.train(mu)
        budget, done = Budget(time_budget, warm=step.has_run), 0.0
        for _ in range(epochs):
            batches = self.encoder.batches(examples, shuffler.permutation(examples.rows), _at_once(batch_size), steps)
            result = self._run(step, budget.allows(batches))
            if batch_size == FULL:
                self._steps.descend(result["examples"], mu)
            done += 1 if batch_size == FULL else result["examples"] / len(examples.rows)
            if budget.is_spent():
                break
        result["metrics"].update(before)
        return dict(result, examples=len(examples.rows), done=done / epochs) if time_budget else result

    def evaluate(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> Dict[str, Any]:
        if self._steps.evaluates_at_random():
            self._steps.reseed(0)
        rows = examples.in_order_for(steps)
        size, replicas = _at_once(batch_size), len(self._replicas.devices)
        if replicas < 2:
            return self._run(self._steps.evaluate(), self.encoder.batches(examples, rows, size, steps))
        # Each replica needs an example of each batch. Repeating all rows alike changes no mean.
        rows = rows[: steps * size] if steps else rows
        enough = np.tile(rows, replicas if len(rows) < replicas else 1)
        groups = np.array_split(enough, max(1, len(enough) // max(size, replicas)))
        batches = (batch for group in groups for batch in self.encoder.batches(examples, group, len(group), None))
        return dict(self._run(self._steps.evaluate(), batches), examples=len(rows))

    def confusion(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> List[List[int]]:
        """How often each class is taken for each, as [true, predicted, count]. Empty for any other model."""
        counts: Any = Counter()
        if self.definition["schema"]["classes"]:
            for x, y in self.encoder.batches(examples, examples.in_order_for(steps), _at_once(batch_size), steps):
                predicted = probabilities(self._steps.predict()(x), self.encoder.logits).argmax(-1).reshape(-1)
                if len(predicted) == len(y):
                    counts.update(zip(self.encoder.class_indices(y).tolist(), predicted.tolist()))
        return [[*pair, count] for pair, count in counts.most_common(MOST_CELLS)]

    def _placement(self) -> str:
        """Where the weights are, such as `CPU:0` or `GPU:0+GPU:1`."""
        several = len(self._replicas.devices) > 1
        names = self._replicas.devices if several else [self.model.trainable_weights[0].handle.device]
        return "+".join(f"{each.device_type}:{each.device_index}" for each in map(tf.DeviceSpec.from_string, names))

    def _run(self, step: Any, batches: Iterable[Any]) -> Dict[str, Any]:
        self._steps.reset_metrics()
        count = 0
        for batch in batches:
            logs = step(*batch)
            count += len(batch[1])
        return {"examples": count, "metrics": {name: float(value.numpy().mean()) for name, value in logs.items()}}


def _at_once(batch_size: BatchSize) -> int:
    return PIECE if batch_size == FULL else int(batch_size)
