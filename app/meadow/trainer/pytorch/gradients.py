"""Alters the gradients before an optimizer takes them: adds FedProx's proximal term, and clips."""

from typing import Any, Dict, List

from torch import nn

from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.optimizers import Optimizers
from meadow.trainer.pytorch.task import Task


class Gradients:
    def __init__(self, optimizers: Optimizers, task: Task) -> None:
        self._optimizers, self._task, self._clipping = optimizers, task, optimizers.clipping
        self._mu = 0.0
        self._start_weights: Dict[int, Any] = {}  # towards which FedProx pulls the model

    def start_round(self, mu: float) -> None:
        self._mu = mu
        self._start_weights = {id(each): each.detach().clone() for each in self._optimizers.parameters} if mu else {}
        for optimizer in self._optimizers.current if self._task.steps_itself and (mu or self._clipping) else ():
            self._alter_before_each_step(optimizer)

    def alter(self, parameters: List[Any]) -> None:
        for each in parameters if self._mu else ():
            pull = (each.detach() - self._start_weights[id(each)]).mul_(self._mu)
            each.grad = pull if each.grad is None else pull.add_(each.grad)
        if self._clipping.get("clipvalue"):
            nn.utils.clip_grad_value_(parameters, self._clipping["clipvalue"])
        for each in parameters if self._clipping.get("clipnorm") else ():
            nn.utils.clip_grad_norm_(each, self._clipping["clipnorm"])
        if self._clipping.get("global_clipnorm"):
            nn.utils.clip_grad_norm_(parameters, self._clipping["global_clipnorm"])

    def _alter_before_each_step(self, optimizer: Any) -> None:
        """Patch an optimizer that the user's train_step calls."""
        step, trainable = optimizer.step, set(map(id, self._optimizers.parameters))
        own = [each for group in optimizer.param_groups for each in group["params"] if id(each) in trainable]

        def altered(closure: Any = None) -> Any:
            if closure:
                problem = f"{self._task.place('train_step')}: FedProx and clipping cannot alter a closure's gradients"
                raise Refusal(problem, "Call optimizer.step() without one, or use fedavg and no clipping.")
            self.alter(own)
            return step()

        optimizer.step = altered
