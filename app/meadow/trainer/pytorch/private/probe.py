"""Takes the gradients of two made-up examples, to learn how a module behaves. No real example decides anything."""

import random
from typing import Any, List

import numpy as np
import torch

from meadow.trainer.private.steps import GRADIENT_VALUES, MOST_AT_ONCE, piece_size
from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.private.chain import Chain
from meadow.trainer.pytorch.private.clipping import Gradients, row_of
from meadow.trainer.pytorch.private.per_example import PerExample, example_at

SEED = 20160701  # one that the user's code is unlikely to set
ACTIVATION_BYTES = 1 << 26  # held at once
TOLERANCE = 1e-3  # of a gradient's norm. A GPU's sums differ from run to run


class Probe:
    def __init__(self, per_example: PerExample, batch: Any) -> None:
        self._per_example, self._batch = per_example, batch

    def gradient(self, at: int, seed: int = SEED) -> Any:
        return self._seeded(example_at(self._batch, at), seed)

    def gradient_of_batch(self) -> Any:
        return self._seeded(self._batch, SEED)

    def piece_for_chain(self, chain: Chain) -> int:
        """Return how many examples the chain may take together, or 0 if it does not give the loop's gradients."""
        try:
            agrees = self._agrees(chain.gradients(self._copy()))
        except Exception:  # such as from several inputs
            return 0
        return min(MOST_AT_ONCE, GRADIENT_VALUES // chain.values_held) if agrees else 0

    def piece_for_vmap(self) -> int:
        """Return how many examples vmap may take together, or 0 if it does not give the loop's gradients."""
        if not hasattr(torch, "func"):  # before PyTorch 2
            return 0
        try:
            weights = sum(each.numel() for each in self._per_example.parameters)
            piece = min(piece_size(weights), ACTIVATION_BYTES // max(1, self._activation_bytes()))
            if piece < 2 or not self._draws_only_from_torch():
                return 0
            separate = self._per_example.of_many(self._copy())
            if all(are_close(self.gradient(at), self.gradient(at, SEED + 1)) for at in (0, 1)):  # nothing is drawn
                return piece if self._agrees(separate) else 0
            self._per_example.seed(SEED)
            return piece if self._agrees(self._per_example.of_many(self._copy(), "same")) else 0
        except Exception:  # such as from a branch on a tensor's value, or a layer that vmap lacks
            return 0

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

    def _agrees(self, together: Gradients) -> bool:
        found = [self._flat(together, at) for at in (0, 1)]
        return any(map(is_useful, found)) and all(are_close(self.gradient(at), found[at]) for at in (0, 1))

    def _seeded(self, batch: Any, seed: int) -> Any:
        self._per_example.seed(seed)
        return self._flat(self._per_example.of_one(batch))

    def _copy(self) -> Any:
        return map_tensors(torch.clone, self._batch)

    def _flat(self, gradients: Gradients, at: int = 0) -> Any:
        pairs = zip(self._per_example.parameters, gradients)
        rows = (torch.zeros_like(like) if each is None else row_of(each, at) for like, each in pairs)
        return torch.cat([each.reshape(-1).float() for each in rows])


def is_useful(gradient: Any) -> bool:
    return bool(torch.isfinite(gradient).all() and (gradient != 0).any())


def are_close(first: Any, second: Any) -> bool:
    first, second = (torch.nan_to_num(each, 0, 0, 0) for each in (first, second))
    return bool((first - second).norm() <= TOLERANCE * first.norm())
