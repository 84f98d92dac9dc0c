"""Computes each example's gradient: in a loop for any module, or for many examples at once with torch.func."""

import random
import warnings
from typing import Any, Callable, List, Sequence

import numpy as np
import torch

from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.private.clipping import Gradients


class PerExample:
    def __init__(self, model: Any, parameters: List[Any], loss: Callable[[Any, Any], Any]) -> None:
        self.parameters, self._loss = parameters, loss
        places = {id(each): at for at, each in enumerate(parameters)}
        self._slots = [  # a tied parameter has several
            (module._parameters, key, places[id(each)])
            for module in model.modules()
            for key, each in module._parameters.items()
            if id(each) in places
        ]

    def of_one(self, example: Any) -> Gradients:
        """Return the gradient of `example`, which is the inputs and targets of a batch of one."""
        try:
            loss = self._loss(*map_tensors(torch.clone, example))  # the user's code may change them in place
            if loss.requires_grad:  # a user's step may return a constant for an example that it skips
                loss.backward()
            return [None if each.grad is None else _dense(each.grad).reshape(1, -1) for each in self.parameters]
        finally:
            for each in self.parameters:
                each.grad = None

    def of_many(self, batch: Any, randomness: str = "different") -> Gradients:
        """Return the gradients of a batch. Under vmap the code sees one example, so it cannot mix them."""

        def loss(values: Sequence[Any], example: Any) -> Any:
            for holder, key, at in self._slots:
                holder[key] = values[at]
            return self._loss(*map_tensors(lambda each: each.unsqueeze(0), example))

        gradients = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0), randomness=randomness)
        try:
            with warnings.catch_warnings(), torch.no_grad():
                warnings.simplefilter("ignore")  # that vmap runs some operation in a loop
                found = gradients([each.detach() for each in self.parameters], batch)
        finally:
            for holder, key, at in self._slots:
                holder[key] = self.parameters[at]
        return [each.reshape(len(each), -1) for each in found]

    def seed(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        (torch if self.parameters[0].is_cuda else torch.default_generator).manual_seed(seed)


def example_at(batch: Any, at: int) -> Any:
    return map_tensors(lambda each: each[at : at + 1], batch)


def _dense(gradient: Any) -> Any:
    """A sparse embedding lists a row once for each use, and the norm must be that of their sum."""
    return gradient.to_dense() if gradient.is_sparse else gradient
