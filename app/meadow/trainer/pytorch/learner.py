"""A module that stays warm, and is trained and evaluated round after round."""

import random
from typing import TYPE_CHECKING, Any, Dict, Iterator, List, Optional, Sequence

import numpy as np
import torch

from meadow.trainer.backend import BatchSize
from meadow.trainer.batch_learner import FULL, BatchLearner, at_once, run_epochs
from meadow.trainer.batches import Examples
from meadow.trainer.budget import Budget
from meadow.trainer.errors import Refusal
from meadow.trainer.front.base import Features
from meadow.trainer.inputs import Inputs
from meadow.trainer.pytorch import probing
from meadow.trainer.pytorch.building import build_network
from meadow.trainer.pytorch.front.trial_steps import restorer
from meadow.trainer.pytorch.objective import choose_objective
from meadow.trainer.pytorch.optimizers import Optimizers
from meadow.trainer.pytorch.pretrained import refusing_to_fetch
from meadow.trainer.pytorch.replicas import Replicas
from meadow.trainer.pytorch.saving import save_state
from meadow.trainer.pytorch.steps import Steps
from meadow.trainer.pytorch.summed_figures import notes_on_sums
from meadow.trainer.pytorch.task import Task
from meadow.trainer.pytorch.try_out import notes_on, require_same_when_rebuilt, take_trial_steps
from meadow.trainer.pytorch.weights import Weights
from meadow.trainer.scaling_probe import probe_batch

if TYPE_CHECKING:
    from meadow.trainer.private.steps import PrivateSteps
    from meadow.trainer.pytorch.front.cached import CachedFront


class Learner(BatchLearner):
    weights: Weights

    def __init__(self, definition: Dict[str, Any], devices: Sequence[str] = (), fetches: bool = False) -> None:
        """Build the module on the first of `devices`, or on the CPU. Pretrained weights come only if it `fetches`."""
        self.definition, self.task = definition, Task(definition)
        self.inputs = Inputs(definition["schema"], None)
        self.network = build_network(self.task, self.inputs, devices[0] if devices else "cpu", fetches)
        self.model = self.network.module
        with self.task.refusing("does not fit the data"), refusing_to_fetch("outside build_model"):
            self.objective = choose_objective(self.network, self.inputs, definition, self.task)
            self.weights = Weights(self.network, definition.get("manifest"))
            if not any(each.requires_grad for each in self.model.parameters()):
                raise Refusal("the model has nothing to train", "Leave requires_grad on for at least one parameter.")
        self.encoder, self.notes = self.objective.encoder, list(self.objective.notes)
        if self.task.folder and self.objective.has_loss:
            self.network.needs_two = probing.needs_two_examples(self.network, self.inputs)
        self.optimizers = Optimizers(self.model, definition, self.task)
        # Only a plain forward pass can be split: the user's own step may hold anything.
        self._replicas = Replicas(self.network, devices[:1] if self.task.train_step else devices, self.inputs.filled())
        self.steps = Steps(self._replicas, self.objective, self.optimizers, self.task)
        self.computed_on = self._replicas.computed_on
        self.needs_two_in_training = bool(self._replicas.needing_two)
        self._private_steps: Optional[PrivateSteps] = None
        self._front: Optional[CachedFront] = None

    def try_out(self, alters_gradients: bool = False) -> None:
        with self.task.refusing("cannot be trained"):
            require_same_when_rebuilt(self.network, self.task, self.inputs)
            if not self.network.layout.varying_targets:  # of which the server has no example
                self.notes += take_trial_steps(self.steps, self.weights, self.encoder, self.inputs, alters_gradients)
                self.notes += notes_on_sums(self.steps, self.network, self.objective, probe_batch(self.inputs))
            self.notes += notes_on(self.network, self.task, self.objective, self.optimizers)

    def check_batch_size(self, batch_size: BatchSize) -> None:
        if batch_size == 1 and self.needs_two_in_training:
            hint = "Raise it, or use nn.GroupNorm or nn.LayerNorm."
            raise Refusal("training.batch_size is 1, but the model's batch normalisation needs two examples", hint)
        if batch_size == FULL and self.task.steps_itself:
            problem = f"{self.task.place('train_step')}: train_step would step after each piece of a full batch"
            raise Refusal(problem, "Return the loss and leave out `optimizer`, or give training.batch_size a number.")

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
        self.check_batch_size(batch_size)  # a device may have its own
        before = {"loss_before": self._loss(examples, batch_size, steps)} if loss_before else {}
        self.weights.watch_frozen()

        def train_on(examples: Examples) -> Dict[str, Any]:
            self.objective.start_training(examples)
            self.steps.start_round(steps_before, learning_rate, mu)
            self.seed(seed)
            budget = Budget(time_budget, warm=self.steps.has_run)

            def run(rows: Any) -> Dict[str, Any]:
                batches = self._replicas.batches(self.encoder, examples, rows, at_once(batch_size), steps)
                return self.steps.train(budget.allows(self._ready(batches)), batch_size == FULL)

            try:
                result = run_epochs(run, examples, epochs, batch_size, seed, budget)
            finally:
                progress = self.steps.end_round()
            return dict(result, **progress)

        result = self._front.or_whole(train_on, examples, restorer(self)) if self._front else train_on(examples)
        for name in self.weights.changed_frozen():
            hint = "Let it require a gradient from the start, or register it as a buffer of finite floats."
            raise Refusal(f"{name} changed in training, but it counts as frozen, so no device sends it", hint)
        result["metrics"].update(before)
        return result

    def front(self) -> Optional["CachedFront"]:
        from meadow.trainer.pytorch.front.finder import find_front

        self._front = find_front(self)
        return self._front

    def private_steps(self) -> "PrivateSteps":
        from meadow.trainer.pytorch.private.steps import PyTorchPrivateSteps

        self._private_steps = self._private_steps or PyTorchPrivateSteps(self)
        return self._private_steps

    def evaluate(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> Dict[str, Any]:
        def run(examples: Examples) -> Dict[str, Any]:
            self.seed(0)  # for a model that draws noise in eval mode too
            batches = self.encoder.batches(examples, examples.in_order_for(steps), at_once(batch_size), steps)
            return self.steps.evaluate(self._ready(batches))

        return self._front.or_whole(run, examples) if self._front else run(examples)

    def confusion(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> List[List[int]]:
        return super().confusion(examples, batch_size, steps) if self.objective.has_loss else []

    def baseline(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> Dict[str, Any]:
        return super().baseline(examples, batch_size, steps) if self.objective.has_loss else {}

    def anomaly_scores(self, examples: Examples, batch_size: BatchSize) -> Any:
        self.seed(0)
        return super().anomaly_scores(examples, batch_size)

    def output_kind(self) -> Dict[str, Any]:
        if not self.objective.has_loss:
            problem = (
                "a plain forward pass of the model does not predict the targets, so only its own steps can score it"
            )
            raise Refusal(problem, "Judge it by the metrics of its run, and publish it with plain fleet publish.")
        return dict(super().output_kind(), readings=[[part.places, part.ignored] for part in self.encoder.parts])

    def predict(self, inputs: Any) -> Any:
        if self._front and isinstance(inputs, Features):
            return self._front.predict(inputs)
        return self.network.predict(inputs)

    def metric_results(self, states: Dict[str, Any]) -> Dict[str, Any]:
        return self.objective.metrics.results(states)

    def scaled_inputs(self) -> List[int]:
        return probing.scaled_by_model(self.network, self.inputs, bool(self.definition["schema"].get("columns")))

    def expects_eight_bits(self) -> bool:
        return probing.expects_eight_bits(self.network, self.inputs)

    def fingerprint(self, expected: Dict[str, List[float]]) -> Dict[str, List[float]]:
        """Return no layers. Only a model that is rebuilt from a saved file needs them, and PyTorch's never is."""
        return {}

    def has_diverged(self) -> bool:
        return probing.has_diverged(self.network, self.inputs)

    def save(self, path: str) -> None:
        save_state(self.model, path)

    def _ready(self, batches: Iterator[Any]) -> Iterator[Any]:
        return self._front.batches(batches) if self._front else batches

    def _predictions(self, examples: Examples, *arguments: Any, **options: Any) -> Iterator[Any]:
        is_whole = self._front and self._front.has_failed
        return super()._predictions(examples.through(None) if is_whole else examples, *arguments, **options)

    def seed(self, seed: int) -> None:
        """Seed every generator that dropout or the user's code may draw from."""
        random.seed(seed)
        np.random.seed(seed)
        # torch.manual_seed also queues a call for each kind of accelerator, which takes longer than a small step.
        (torch.default_generator if self.network.device.type == "cpu" else torch).manual_seed(seed)
