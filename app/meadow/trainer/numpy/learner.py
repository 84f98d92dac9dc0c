"""Trains and evaluates a light model: its front in a runtime, and its head in NumPy."""

from contextlib import contextmanager
from typing import Any, Dict, Iterable, Iterator, List, Optional

import numpy as np

from meadow.trainer.backend import BatchSize
from meadow.trainer.batch_learner import FULL, BatchLearner, at_once, run_epochs
from meadow.trainer.batches import Examples
from meadow.trainer.budget import Budget
from meadow.trainer.errors import Refusal
from meadow.trainer.importance import importance
from meadow.trainer.numpy.description import Spec
from meadow.trainer.numpy.encoder import build_encoder
from meadow.trainer.numpy.front import RuntimeFront
from meadow.trainer.numpy.head import add_to
from meadow.trainer.numpy.metrics import Metrics
from meadow.trainer.numpy.optimizers import Optimizer
from meadow.trainer.numpy.private import NumPyPrivateSteps
from meadow.trainer.numpy.steps import Steps
from meadow.trainer.numpy.weights import Tensors, Weights


def needs_framework(work: str) -> Refusal:
    return Refusal(f"it has role: light, and so no framework to {work}", "Give it role: train.", "not_light")


class Learner(BatchLearner):
    weights: Weights
    computed_on = "CPU:0"

    def __init__(self, definition: Dict[str, Any], description: Spec, front: Optional[str]) -> None:
        """`front` is the path of the front's file, if the `description` has a front."""
        self.definition, self.description, self.notes = definition, description, []
        self.weights = Weights(definition["manifest"])
        self._front = RuntimeFront(description["front"], str(front), description["features"]) if front else None
        self.encoder = build_encoder(definition["schema"], description["encoder"], self._front)
        self.steps = Steps(description, self.weights, self.encoder, self._front)

    def front(self) -> Optional[RuntimeFront]:
        return self._front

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
        steps_before: int = 0,
    ) -> Dict[str, Any]:
        self.check_batch_size(batch_size)
        before = {"loss_before": self._loss(examples, batch_size, steps)} if loss_before else {}
        optimizer = Optimizer(self.description, self.weights.trainable, learning_rate, mu, steps_before)
        by_class, random = self._class_weights(examples), np.random.RandomState([seed, 1])  # not the shuffler's numbers
        budget = Budget(time_budget, warm=True)

        def run(rows: Any) -> Dict[str, Any]:
            batches = budget.allows(self._batches(examples, rows, at_once(batch_size), steps))
            return self._epoch(batches, optimizer, batch_size == FULL, random, by_class)

        with self._computing():
            result = run_epochs(run, examples, epochs, batch_size, seed, budget)
        result["metrics"].update(before)
        return dict(result, **optimizer.progress())

    def evaluate(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> Dict[str, Any]:
        metrics, count = Metrics(self.description), 0
        with self._computing():
            for x, y in self.encoder.batches(examples, examples.in_order_for(steps), at_once(batch_size), steps):
                count += self.steps.score(x, y, metrics)
            return dict(metrics.read(), examples=count)

    def check_batch_size(self, batch_size: BatchSize) -> None:
        if batch_size == 1 and self.description.get("joins_lone_example"):
            problem = "training.batch_size is 1, but the model's batch normalisation needs two examples"
            raise Refusal(problem, "Raise it, or use nn.LayerNorm.")

    def private_steps(self) -> NumPyPrivateSteps:
        return NumPyPrivateSteps(self.description, self.definition["schema"], self.weights, self.steps)

    def predict(self, inputs: Any) -> Any:
        with np.errstate(all="ignore"):
            outputs = self.steps.outputs(inputs)
        return outputs if len(outputs) > 1 else outputs[0]

    def output_kind(self) -> Dict[str, Any]:
        return dict(self.description["output_kind"])

    def metric_results(self, states: Dict[str, Any]) -> Dict[str, Any]:
        return Metrics(self.description).results(states)

    def has_diverged(self) -> bool:
        outputs = self.encoder.ordered(self.predict(self.encoder.blank_batch()[0]))
        return any(np.isnan(each).any() for each in outputs)

    def try_out(self, alters_gradients: bool = False) -> None:
        """Do nothing, since the server has proved the light model."""

    def scaled_inputs(self) -> List[int]:
        raise needs_framework("examine the model")

    def expects_eight_bits(self) -> bool:
        raise needs_framework("examine the model")

    def fingerprint(self, expected: Dict[str, List[float]]) -> Dict[str, List[float]]:
        raise needs_framework("examine the model")

    def save(self, path: str) -> None:
        raise needs_framework("save the model")

    def _epoch(
        self, batches: Iterable[Any], optimizer: Optimizer, is_full: bool, random: Any, by_class: Optional[Any]
    ) -> Dict[str, Any]:
        """Take a step for each batch, or one for them all if the batch `is_full`."""
        metrics, objective, count = Metrics(self.description), self.steps.objective, 0
        sums: Tensors = {}
        for x, y in batches:
            size, gradients = self.steps.gradients(x, y, random, by_class, metrics)
            objective.add_penalty(gradients)
            count += size
            if not is_full:
                optimizer.step(gradients)
            for at, each in gradients.items() if is_full else ():
                add_to(sums, at, each if objective.is_sum else each * size)
        if is_full:
            optimizer.step({at: each if objective.is_sum else each / count for at, each in sums.items()})
        return dict(metrics.read(), examples=count)

    def _batches(self, examples: Examples, rows: Any, size: int, limit: Optional[int]) -> Iterator[Any]:
        """Yield training batches. Under PyTorch's batch normalisation, a lone last example joins the one before."""
        rows = rows[: limit * size] if limit else rows
        if self.description.get("joins_lone_example") and len(rows) > size and len(rows) % size == 1:
            yield from self.encoder.batches(examples, rows[: -size - 1], size)
            rows, size = rows[-size - 1 :], size + 1
        yield from self.encoder.batches(examples, rows, size)

    def _class_weights(self, examples: Examples) -> Optional[Any]:
        schema = self.definition["schema"]
        if not schema.get("class_weights"):
            return None
        factor = importance(self.encoder.class_counts(examples), schema)
        return np.divide(schema["class_weights"], factor).astype("float32")

    @contextmanager
    def _computing(self) -> Iterator[None]:
        """Let a model that diverges give NaN without warnings, as in a framework. Then free the front's runtime."""
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            if self._front:
                self._front.release()
