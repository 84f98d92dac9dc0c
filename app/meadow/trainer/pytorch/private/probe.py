"""Takes the gradients of two made-up examples, to learn how a module behaves. No real example decides anything."""

import random
from typing import Any, List

import numpy as np
import torch

from meadow.trainer.private.steps import piece_size
from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.private.per_example import Gradients, PerExample, example_at

SEED = 20160701  # one that the user's code is unlikely to set
ACTIVATION_BYTES = 1 << 26  # held at once
TOLERANCE = 1e-3  # of a gradient's norm. A GPU's sums differ from run to run


class Probe:
    def __init__(self, per_example: PerExample, batch: Any) -> None:
        self._per_example, self._batch = per_example, batch

    def gradient(self, at: int) -> Any:
        return self._flat(self._per_example.of_one(example_at(self._batch, at), SEED))

    def gradient_of_batch(self) -> Any:
        return self._flat(self._per_example.of_one(self._batch, SEED))

    def most_at_once(self) -> int:
        """Return how many examples vmap may take together, or 1 if it does not give the loop's gradients."""
        if not hasattr(torch, "func"):  # before PyTorch 2
            return 1
        try:
            weights = sum(each.numel() for each in self._per_example.parameters)
            most = min(piece_size(weights), ACTIVATION_BYTES // max(1, self._activation_bytes()))
            return most if most > 1 and self._draws_only_from_torch() and self._vmap_agrees() else 1
        except Exception:  # such as from a branch on a tensor's value, or a layer that vmap lacks
            return 1

    def _activation_bytes(self) -> int:
        sizes: List[int] = []
        weights = {each.data_ptr() for each in self._per_example.parameters}

        def count(tensor: Any) -> Any:
            sizes.append(0 if tensor.data_ptr() in weights else tensor.numel() * tensor.element_size())
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            self.gradient(0)
        return sum(sizes)

    def _draws_only_from_torch(self) -> bool:
        """Under vmap, a draw from Python or NumPy would be shared, and a set seed would tie a draw to a position."""
        self.gradient(0)
        after = random.random(), np.random.rand(), torch.initial_seed()
        self._per_example.seed(SEED)
        return after == (random.random(), np.random.rand(), SEED)

    def _vmap_agrees(self) -> bool:
        self._per_example.of_many(map_tensors(torch.clone, self._batch), SEED)
        together = torch.cat(self._per_example.of_many(map_tensors(torch.clone, self._batch), SEED, "same"), 1)
        return is_useful(together) and all(are_close(self.gradient(at), together[at].float()) for at in (0, 1))

    def _flat(self, gradients: Gradients) -> Any:
        pairs = zip(self._per_example.parameters, gradients)
        return torch.cat(
            [(torch.zeros_like(like) if each is None else each).reshape(-1).float() for like, each in pairs]
        )


def is_useful(gradient: Any) -> bool:
    return bool(torch.isfinite(gradient).all() and (gradient != 0).any())


def are_close(first: Any, second: Any) -> bool:
    first, second = (torch.nan_to_num(each, 0, 0, 0) for each in (first, second))
    return bool((first - second).norm() <= TOLERANCE * first.norm())
