"""Runs batches through the module: the default steps or the user's own, and what happens to the gradients."""

from typing import Any, Dict, Iterable, Optional, Tuple

import numpy as np
import torch

from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.gradients import Gradients
from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.network import Network, size_of
from meadow.trainer.pytorch.objective import Objective
from meadow.trainer.pytorch.optimizers import Optimizers
from meadow.trainer.pytorch.replicas import Replicas
from meadow.trainer.pytorch.task import Task

Figures = Dict[str, Any]  # scalar tensors by name


class Steps:
    def __init__(self, replicas: Replicas, objective: Objective, optimizers: Optimizers, task: Task) -> None:
        self._network: Network = replicas.network
        self._replicas, self._objective, self._optimizers, self.task = replicas, objective, optimizers, task
        self._gradients = Gradients(optimizers, task)
        self._tests_in_train_mode: Optional[bool] = None  # known after train_step has first stood in for test_step
        self._targets_type: type = torch.Tensor
        self.has_run = self._has_gradient = False

    def start_round(self, steps_before: int, learning_rate: Optional[float], mu: float) -> None:
        self._optimizers.start_round(steps_before, learning_rate)
        self._gradients.start_round(mu)

    def end_round(self) -> Dict[str, int]:
        progress = self._optimizers.end_round()
        self._gradients.start_round(0)  # frees its copy of the weights
        return progress

    def train(self, batches: Iterable[Any], is_full: bool) -> Dict[str, Any]:
        """Take a step for each batch, or one for them all if the batch `is_full`. Return the metrics."""
        objective, steps_itself, count, total = self._objective, self.task.steps_itself, 0, 0.0
        self._network.train()
        self._optimizers.drop_gradients()
        objective.metrics.reset()
        self._has_gradient = steps_itself
        for x, y in batches:
            inputs, targets = self.batch(x, y)
            size = size_of(x)
            if self.task.augment:
                inputs, targets = self._augmented(inputs, targets)
            with self._replicas.taking(size):
                outputs, figures = self._train_step(inputs, targets, size)
            if is_full:
                weight = size if self.task.train_step else 1.0 if objective.is_sum else objective.weight(targets)
                self._backward(figures["loss"] * weight)
                total += weight
            elif steps_itself:
                self._optimizers.count_step()
            else:
                self._backward(figures["loss"])
                self.descend()
            objective.metrics.update(outputs, targets, figures, size)
            count += size
        if is_full:
            for each in self._optimizers.parameters if total and not objective.is_sum else ():
                each.grad = None if each.grad is None else each.grad / total
            self.descend()
        if not self._has_gradient:
            hint = "Remove argmax, item, detach or a cast to integers before the loss."
            raise Refusal("no gradient reaches the model's weights", hint)
        self.has_run = True
        return dict(objective.metrics.read(), examples=count)

    def evaluate(self, batches: Iterable[Any]) -> Dict[str, Any]:
        metrics, count = self._objective.metrics, 0
        self._network.eval()
        metrics.reset()
        with torch.no_grad(), self._network.keeping_buffers():
            for x, y in batches:
                (inputs, targets), size = self.batch(x, y), size_of(x)
                outputs, figures = self._test_step(inputs, targets, size)
                metrics.update(outputs, targets, figures, size)
                count += size
        return dict(metrics.read(), examples=count)

    def batch(self, x: Any, y: Any) -> Tuple[Any, Any]:
        if self._objective.encoder.labels == "input":  # the target is a view, and the input may be changed in place
            y = map_tensors(lambda array: array.copy(), y, np.ndarray)
        inputs, targets = self._network.batch(x, y)
        self._targets_type = type(targets)
        return inputs, targets

    def loss(self, inputs: Any, targets: Any, size: int) -> Tuple[Any, Any]:
        """Return a batch's training loss, and its targets after `augment`. Nothing is counted in the metrics."""
        if self.task.augment:
            inputs, targets = self._augmented(inputs, targets)
        return self._train_step(inputs, targets, size)[1]["loss"], targets

    def _augmented(self, inputs: Any, targets: Any) -> Any:
        assert self.task.augment
        batch = self.task.augment(inputs, self._objective.step_targets("augment", targets))
        if not isinstance(batch, (tuple, list)) or len(batch) != 2:
            problem = f"{self.task.place('augment')}: augment returned {type(batch).__name__}"
            raise Refusal(problem, "End it with `return inputs, targets`.")
        return batch

    def _train_step(self, inputs: Any, targets: Any, size: int) -> Tuple[Any, Figures]:
        if not self.task.train_step:
            outputs = self._replicas.call(inputs, size)
            return outputs, {"loss": self._objective.loss(outputs, targets, True)}
        if not self.task.steps_itself:
            return None, self._own("train_step", inputs, targets)
        current = self._optimizers.current
        self._optimizers.drop_gradients()
        return None, self._own("train_step", inputs, targets, optimizer=current if current[1:] else current[0])

    def _test_step(self, inputs: Any, targets: Any, size: int) -> Tuple[Any, Figures]:
        if self.task.test_step:
            figures = self._own("test_step", inputs, targets)
        elif self._objective.has_loss:
            outputs = self._replicas.call(inputs, size)
            return outputs, {"loss": self._objective.loss(outputs, targets, False)}
        else:
            figures = self._train_step_as_test(inputs, targets)
        if self._network.module.training:
            self._network.eval()
        return None, figures

    def _train_step_as_test(self, inputs: Any, targets: Any) -> Figures:
        """Return train_step's figures in eval mode, or else in train mode, where alone a detector gives its losses."""
        if self.task.steps_itself:
            problem = f"{self.task.place('train_step')}: train_step changes the weights, so it cannot test the model"
            raise Refusal(problem, "Define test_step(model, inputs, targets).")
        if not self._network.layout.varying_targets and not self._tests_in_train_mode:
            try:
                figures = self._own("train_step", inputs, targets)
                self._tests_in_train_mode = False
                return figures
            except Exception:  # if train mode is not the cure, the error comes again below
                if self._tests_in_train_mode is False:
                    raise
        self._network.train_without_layers()
        figures = self._own("train_step", inputs, targets)
        self._tests_in_train_mode = True
        self._network.eval()
        return figures

    def _own(self, name: str, inputs: Any, targets: Any, **options: Any) -> Figures:
        """Call one of the user's steps, and return its figures."""
        is_known = isinstance(targets, self._targets_type)  # augment may return its own form, such as mixup's pairs
        given = self._objective.step_targets(name, targets) if is_known else targets
        result = getattr(self.task, name)(self._network.module, inputs, given, **options)
        figures = dict(result) if isinstance(result, dict) else {"loss": result}
        for key, value in figures.items():
            if not (value.numel() == 1 if torch.is_tensor(value) else hasattr(value, "__float__")):
                problem = f"{self.task.place(name)}: the {key} that {name} returned is not one number"
                raise Refusal(problem, "Return the batch's mean loss, or a dict of numbers with `loss` among them.")
        if "loss" not in figures and name == "train_step" and not options:
            hint = 'Add the total, as in `return {"loss": sum(losses.values()), **losses}`.'
            raise Refusal(f"{self.task.place(name)}: train_step returned no `loss`", hint)
        return {
            key: each.reshape(()) if torch.is_tensor(each) else torch.tensor(float(each))
            for key, each in figures.items()
        }

    def _backward(self, loss: Any) -> None:
        if loss.requires_grad:  # a user's step may return a constant for a batch that it skips
            loss.backward()
            self._has_gradient = True

    def descend(self) -> None:
        self._gradients.alter(self._optimizers.parameters)
        for optimizer in self._optimizers.current:
            optimizer.step()
        self._optimizers.drop_gradients()
        self._optimizers.count_step()
