"""A model that stays warm: traced once, then trained and evaluated round after round."""

from typing import Any, Dict, Iterable, List, Optional, Sequence

import numpy as np
import tensorflow as tf

from meadow.trainer.backend import BatchSize
from meadow.trainer.batch_learner import FULL, PIECE, BatchLearner, at_once, run_epochs
from meadow.trainer.batch_learner import MOST_CELLS as MOST_CELLS
from meadow.trainer.batches import Examples
from meadow.trainer.budget import Budget
from meadow.trainer.errors import Refusal
from meadow.trainer.front.base import Features, Front
from meadow.trainer.tensorflow import probing
from meadow.trainer.tensorflow.class_weights import ClassWeights
from meadow.trainer.tensorflow.metric_states import MetricStates
from meadow.trainer.tensorflow.models import compile_model, refusing
from meadow.trainer.tensorflow.optimizers import COMPILED
from meadow.trainer.tensorflow.replicas import Replicas
from meadow.trainer.tensorflow.save_check import save_faithfully
from meadow.trainer.tensorflow.step_wrappers import STEPS, is_overridden
from meadow.trainer.tensorflow.steps import Steps
from meadow.trainer.tensorflow.weights import Weights


class Learner(BatchLearner):
    weights: Weights

    def __init__(self, definition: Dict[str, Any], devices: Sequence[str] = ()) -> None:
        """Build and compile the model. With several `devices`, each batch is spread over them."""
        self.definition = definition
        self._replicas = Replicas(devices[:1] if definition.get("privacy") else devices)
        self.notes: List[str] = []  # for the user, before round 1
        added: Dict[str, Any] = {}
        with self._replicas.scope():
            self.model, self.weights, self.inputs, self.encoder = compile_model(definition, self.notes, added)
            schema = definition["schema"]
            self._class_weights = schema.get("class_weights") and ClassWeights(self.model, self.encoder, schema)
        self.metrics = MetricStates(self.model, added)
        self._steps = Steps(self.model, self.encoder.blank_batch(), self._replicas, definition.get("xla", False))
        self.computed_on = self._placement()
        self.traces = self._steps.traces
        self._private: Any = None

    def try_out(self, alters_gradients: bool = False) -> None:
        """Trace the steps, so that a model that cannot train is refused before round 1. No weight changes."""
        with refusing(self.model, self.definition, "cannot be trained"):
            self._steps.train(0)
            self._steps.evaluate()
        others = self._steps.optimizers.others_in_use()
        if alters_gradients and list(self._steps.optimizers.calls) != [COMPILED]:
            problem = "FedProx and full batches need the gradients, and train_step keeps them from self.optimizer"
            raise Refusal(problem, "Use only self.optimizer there, or use fedavg and a batch size.")
        if others:
            settings = "training.optimizer and training.learning_rate"
            self.notes.append(f"train_step uses {', '.join(others)}, which {settings} do not change")
        own_steps = [step for step in STEPS if is_overridden(self.model, step)]
        if own_steps == ["train_step"]:
            self.notes.append(
                "Warning: the model has its own train_step and no test_step, so test results come from Keras's "
                "own step: they lack what only train_step computes, and any loss is the compiled or default one"
            )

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
        before = {"loss_before": self._loss(examples, batch_size, steps)} if loss_before else {}
        if self._class_weights:
            self._class_weights.scale_for(examples)
        self._steps.reseed(seed)
        step = (self._steps.gather if batch_size == FULL else self._steps.train)(mu, bool(examples.cached))
        self._steps.optimizers.start_round(steps_before, learning_rate)
        budget = Budget(time_budget, warm=step.has_run)

        def run(rows: Any) -> Dict[str, Any]:
            result = self._run(step, budget.allows(self.encoder.batches(examples, rows, at_once(batch_size), steps)))
            if batch_size == FULL:
                self._steps.descend(result["examples"], mu)
            return result

        result = run_epochs(run, examples, epochs, batch_size, seed, budget)
        result["metrics"].update(before)
        return self._without_non_additive(dict(result, **self._steps.optimizers.end_round()), examples, batch_size)

    def front(self) -> Optional[Front]:
        if not any(each["kind"] == "frozen" and len(each["shape"]) > 1 for each in self.weights.manifest):
            return None
        from meadow.trainer.tensorflow.front.find import find_front

        return find_front(self, self._steps)

    def private_steps(self) -> Any:
        from meadow.trainer.tensorflow.private.steps import KerasPrivateSteps

        if len(self._replicas.devices) > 1:
            raise Refusal("a model that is spread over several GPUs cannot train privately", "Remove training.gpus.")
        if self._private is None:
            with refusing(self.model, self.definition, "cannot be trained privately"):
                parts = (self.inputs, self.encoder, self._steps.optimizers)
                self._private = KerasPrivateSteps(self.model, self.definition, *parts)
        return self._private

    def evaluate(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> Dict[str, Any]:
        result = self._without_non_additive(self._evaluate(examples, batch_size, steps), examples, batch_size)
        if self.encoder.labels == "input" and "loss" not in result["metrics"]:  # the mean score stands in for it
            for part in (result["metrics"], result["means"]):
                part.update({"loss": part["mse"]} if "mse" in part else {})
        return result

    def _evaluate(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> Dict[str, Any]:
        if self._steps.evaluates_at_random():
            self._steps.reseed(0)
        rows, step = examples.in_order_for(steps), self._steps.evaluate(bool(examples.cached))
        size, replicas = at_once(batch_size), len(self._replicas.devices)
        if replicas < 2:
            return self._run(step, self.encoder.batches(examples, rows, size, steps))
        # Each replica needs an example from every batch, so rows are repeated if too few. That changes no mean.
        rows = rows[: steps * size] if steps else rows
        enough = np.tile(rows, replicas if len(rows) < replicas else 1)
        groups = np.array_split(enough, max(1, len(enough) // max(size, replicas)))
        batches = (batch for group in groups for batch in self.encoder.batches(examples, group, len(group), None))
        return dict(self._run(step, batches, len(enough) // len(rows)), examples=len(rows))

    def predict(self, inputs: Any) -> Any:
        if isinstance(inputs, Features) and len(self._replicas.devices) > 1:
            inputs = inputs.inputs()  # outside a replica, Keras 2 averages the statistics, which makes another front
        return tf.nest.map_structure(np.asarray, self._steps.predict(isinstance(inputs, Features))(inputs))

    def metric_results(self, states: Dict[str, Any]) -> Dict[str, Any]:
        return self.metrics.results(states)

    def scaled_inputs(self) -> List[int]:
        return probing.scaled_by_model(self.model, self.inputs, bool(self.definition["schema"].get("columns")))

    def expects_eight_bits(self) -> bool:
        return probing.expects_eight_bits(self.model, self.inputs)

    def fingerprint(self, expected: Dict[str, List[float]]) -> Dict[str, List[float]]:
        layers = probing.fingerprint(self.model, self.inputs)
        probing.require_same(layers, expected)
        return layers

    def has_diverged(self) -> bool:
        return probing.has_diverged(self.model, self.inputs)

    def save(self, path: str) -> None:
        """Write a .keras file, or the weights alone if `path` ends in .weights.h5."""
        if path.endswith(".weights.h5"):
            self.model.save_weights(path)
        else:
            save_faithfully(self.model, self.inputs, self.definition["schema"], path)

    def _without_non_additive(
        self, result: Dict[str, Any], examples: Examples, batch_size: BatchSize
    ) -> Dict[str, Any]:
        def evaluate(rows: Any) -> None:
            self._run(self._steps.evaluate(bool(examples.cached)), self.encoder.batches(examples, rows, len(rows)))

        size = max(2, min(PIECE, at_once(batch_size)) // 2)
        groups = (examples.rows[start : start + size] for start in range(0, len(examples.rows), size))
        return self.metrics.without_non_additive(result, evaluate, groups)

    def _placement(self) -> str:
        """Return the devices that hold the weights, such as `CPU:0` or `GPU:0+GPU:1`."""
        several = len(self._replicas.devices) > 1
        names = self._replicas.devices if several else [self.model.trainable_weights[0].handle.device]
        return "+".join(f"{each.device_type}:{each.device_index}" for each in map(tf.DeviceSpec.from_string, names))

    def _run(self, step: Any, batches: Iterable[Any], repeats: int = 1) -> Dict[str, Any]:
        self._steps.reset_metrics()
        count = 0
        for batch in batches:
            logs = step(*batch)
            count += len(self.encoder.ordered(batch[1])[0])
        return dict(self.metrics.read(logs, repeats), examples=count)
