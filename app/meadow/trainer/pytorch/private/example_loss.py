"""The loss of one example, which `augment`, the module and the user's loss get as a batch of one."""

from typing import Any, List

import torch

from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.layout import map_tensors, tensors_in
from meadow.trainer.pytorch.objective import Objective
from meadow.trainer.pytorch.steps import Steps


class ExampleLoss:
    def __init__(self, steps: Steps, objective: Objective) -> None:
        self._steps, self._objective = steps, objective
        self._restores_weight = False

    def __call__(self, inputs: Any, targets: Any) -> Any:
        loss, targets = self._steps.loss(inputs, targets, len(tensors_in(inputs)[0]))
        divisor = self._objective.divisor(targets) if self._restores_weight else None
        return loss if divisor is None else loss * divisor

    def keep_class_weights(self, inputs: Any, targets: Any) -> None:
        """A weighted cross-entropy's mean cancels a lone example's weight. Undo that from now on, or raise Refusal."""
        found: List[bool] = []

        class Watched(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                options = kwargs or {}
                if getattr(function, "__name__", "") in ("cross_entropy", "nll_loss") and args[1].numel() == 1:
                    found.append(options.get("weight") is not None and options.get("reduction") == "mean")
                return super().__torch_function__(function, types, args, options)

        task = self._steps.task
        if task.build_loss or task.train_step:
            self._steps.loss(inputs, map_tensors(lambda each: each.as_subclass(Watched), targets), 1)
        self._restores_weight = any(found)
        if any(found) and (task.train_step or len(found) > 1 or self._objective.divisor(targets) is None):
            raise Refusal(
                f"{task.place('train_step' if task.train_step else 'build_loss')}: privacy takes the loss of one "
                "example at a time, and the mean of a cross-entropy then cancels its `weight`",
                'Give the cross-entropy reduction="none", and take .mean() of its result.',
            )
