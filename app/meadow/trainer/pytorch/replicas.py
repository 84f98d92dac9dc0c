"""Spreads a batch over the GPUs, and keeps batch normalisation from meeting a batch of one example."""

import math
from contextlib import contextmanager
from typing import Any, Iterator, List, Optional, Sequence

import torch
from torch import nn

from meadow.trainer.batches import Encoder, Examples
from meadow.trainer.pytorch.network import Network, doubled
from meadow.trainer.pytorch.probing import norms_of_single_values


class Replicas:
    def __init__(self, network: Network, devices: Sequence[str], blank_inputs: Any) -> None:
        self.network = network
        self._numbers = [torch.device(each).index for each in devices]
        self._parallel = nn.DataParallel(network.module, self._numbers) if len(devices) > 1 else None
        self.needing_two = norms_of_single_values(network, blank_inputs)
        self.computed_on = "+".join(f"GPU:{at}" for at in range(len(devices))) or "CPU:0"

    def call(self, inputs: Any, size: int) -> Any:
        """Return the module's outputs. A batch that would leave a GPU a single example runs on the first alone."""
        if size == 1 and self.network.needs_two:
            return doubled(self.network.call, inputs)
        is_spread = self._parallel is not None and (size - 1) % math.ceil(size / len(self._numbers)) > 0
        return self.network.call(inputs, self._parallel if is_spread else None)

    def batches(
        self, encoder: Encoder, examples: Examples, rows: Any, size: int, limit: Optional[int]
    ) -> Iterator[Any]:
        """Yield training batches. If the model cannot take one example, a lone last one joins the batch before it."""
        rows = rows[: limit * size] if limit else rows
        if self.needing_two and len(rows) > size and len(rows) % size == 1:
            yield from encoder.batches(examples, rows[: -size - 1], size)
            rows, size = rows[-size - 1 :], size + 1
        yield from encoder.batches(examples, rows, size)

    @contextmanager
    def taking(self, size: int) -> Iterator[None]:
        """On a device with only one example, normalise it by the running statistics."""
        paused: List[Any] = [each.eval() for each in self.needing_two if each.training] if size == 1 else []
        yield
        for each in paused:
            each.train()
