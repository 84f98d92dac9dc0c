"""PyTorch's part of DP-SGD: the sum of clipped per-example gradients, and the optimizer's step."""

from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional

import torch

from meadow.trainer.private.entropy import secret_seeds
from meadow.trainer.private.steps import MOST_AT_ONCE, PrivateSteps
from meadow.trainer.pytorch.gpu import is_machine_error
from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.network import size_of
from meadow.trainer.pytorch.private import refusals
from meadow.trainer.pytorch.private.chain import as_chain
from meadow.trainer.pytorch.private.clipping import Gradients, add_clipped
from meadow.trainer.pytorch.private.example_loss import ExampleLoss
from meadow.trainer.pytorch.private.per_example import PerExample, example_at
from meadow.trainer.pytorch.private.probe import Probe
from meadow.trainer.pytorch.private.snapshot import Holder, Snapshot, holders_of
from meadow.trainer.scaling_probe import probe_batch

if TYPE_CHECKING:
    from meadow.trainer.pytorch.learner import Learner

BATCH_OF_ONE = "Make the code work on a batch of one. For example, give squeeze() the axis to remove."


class PyTorchPrivateSteps(PrivateSteps):
    def __init__(self, learner: "Learner") -> None:
        """Raise Refusal if the model would void the guarantee."""
        self._learner, self._steps, self._parameters = learner, learner.steps, learner.optimizers.parameters
        self._sizes = [each.numel() for each in self._parameters]
        self.size, task = sum(self._sizes), learner.task
        self.has_own_optimizer = learner.optimizers.is_own
        self._holders: List[Holder] = []  # a built-in model keeps no state
        if task.folder:
            variables = Holder(task.top_level(), "", learner.definition["model"], "variable")
            self._holders = [*holders_of(learner.model), variables]
        self._loss = ExampleLoss(learner.steps, learner.objective)
        self._per_example = PerExample(learner.model, self._parameters, self._loss)
        self.method, self.piece = "loop", MOST_AT_ONCE  # which holds one gradient at a time
        self._together: Optional[Callable[[Any], Gradients]] = None  # a faster method
        with task.refusing("cannot be trained on one example at a time, as privacy needs", hint=BATCH_OF_ONE):
            refusals.require_private_task(task, learner.network)
            refusals.require_private_layers(learner.network)
            refusals.require_private_optimizer(learner.optimizers, learner.model)
            self._probe()
        if task.augment:
            learner.notes.append("With privacy, augment gets one example at a time, so mixup and CutMix do nothing")

    def start_round(self, learning_rate: Optional[float], mu: float, steps_before: int) -> None:
        self._learner.objective.start_training(None)
        self._learner.network.train()
        self._steps.start_round(steps_before, learning_rate, mu)

    def clipped_sum(self, x: Any, y: Any, clip: float) -> Any:
        batch, count, snapshot = self._steps.batch(x, y), size_of(x), Snapshot(self._holders)
        total = torch.zeros(self.size, dtype=torch.float64, device=self._learner.network.device)
        totals = total.split(self._sizes)
        together = self._together if count > 1 else None
        for at, seed in enumerate(secret_seeds(1 if together else count).tolist()):
            self._per_example.seed(seed)
            try:
                add_clipped(
                    totals, together(batch) if together else self._per_example.of_one(example_at(batch, at)), clip
                )
            finally:
                snapshot.restore()  # a real example may take a branch that no made-up one took
        return total.cpu().numpy()

    def apply(self, gradient: Any) -> None:
        self._per_example.seed(int(secret_seeds(1)[0]))  # an optimizer's draws must not follow an example's
        self._learner.model.zero_grad(set_to_none=True)  # the user's code may have unfrozen a parameter
        for each, values in zip(self._parameters, torch.from_numpy(gradient).split(self._sizes)):
            each.grad = torch.empty_like(each).copy_(values.view(each.shape))
        self._steps.descend()

    def end_round(self) -> Dict[str, Any]:
        return self._steps.end_round()

    def is_machine_error(self, error: Exception) -> bool:
        return is_machine_error(error)

    def _probe(self) -> None:
        """Try the model on made-up examples, choose how to compute its gradients, and undo any change."""
        learner, snapshot = self._learner, Snapshot(self._holders)
        batch = self._steps.batch(probe_batch(learner.inputs), learner.encoder.blank_batch()[1])
        probe = Probe(self._per_example, batch)
        try:
            if self._holders:
                refusals.require_no_state(probe, self._holders)
                refusals.require_lone_gradient(probe)
                self._loss.keep_class_weights(*map_tensors(torch.clone, example_at(batch, 0)))
            self._choose_method(probe)
        finally:
            snapshot.restore()
            learner.network.train()

    def _choose_method(self, probe: Probe) -> None:
        learner = self._learner
        has_own_steps = learner.task.augment or learner.task.train_step
        chain = None if has_own_steps else as_chain(learner.model, self._parameters, learner.objective)
        learner.network.eval()  # so that dropout does not spoil the comparison
        piece = probe.piece_for_chain(chain) if chain else 0
        if chain and piece > 1:
            self.method, self._together, self.piece = "chain", chain.gradients, piece
            return
        learner.network.train()
        piece = probe.piece_for_vmap()
        if piece:
            self.method, self._together, self.piece = "vmap", self._per_example.of_many, piece
