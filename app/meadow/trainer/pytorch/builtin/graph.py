"""Records a description's layers as torch modules, and joins them into one module.

The description counts channels last, and torch's convolutions take them first. A value stays in whichever order its
last module left it, and is permuted only when the next one needs the other.
"""

from collections import OrderedDict
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
from torch import nn

from meadow.trainer.pytorch.builtin.operations import Operation, permute, reshape

INPUT = "input"


class Step(NamedTuple):
    name: str
    module: Any
    sources: List[str]  # the steps whose outputs it takes


class Value:
    """The output of a step, which the description sees with the shape (None, *sizes)."""

    def __init__(self, steps: List[Step], source: str, sizes: Sequence[int], held: Sequence[int], first: bool) -> None:
        self.steps, self.source = steps, source  # all values of a model share the list
        self.sizes = [int(size) for size in sizes]
        self.held = [int(size) for size in held]  # the tensor's shape: a reshape waits until a module needs it
        self.first = first  # whether the tensor has its channels first

    @property
    def shape(self) -> Tuple[Optional[int], ...]:
        return (None, *self.sizes)

    def axis(self, described: int) -> int:
        """Return the tensor's axis for an axis of `shape`."""
        described %= len(self.shape)
        return described % len(self.sizes) + 1 if self.first else described

    def then(
        self,
        kind: str,
        module: Any,
        sizes: Optional[Sequence[int]] = None,
        *others: "Value",
        name: Optional[str] = None,
    ) -> "Value":
        """Add a step that takes this value and the `others`, and keeps the order of the axes."""
        sizes = self.sizes if sizes is None else sizes
        number = 1 + sum(step.name.rstrip("0123456789") == kind for step in self.steps)
        name = name or f"{kind}{number}"
        self.steps.append(Step(name, module, [value.source for value in (self, *others)]))
        return Value(self.steps, name, sizes, in_order(sizes, self.first), self.first and len(sizes) > 1)

    def ordered(self, first: bool) -> "Value":
        """Return this value as a tensor of its full shape, with the channels first or last."""
        wanted, count = in_order(self.sizes, first), len(self.sizes)
        if self.first == first or self._has_one_order():
            source = self._held_as(wanted).source
        else:
            axes = [0, count, *range(1, count)] if first else [0, *range(2, count + 1), 1]
            source = self._held_as(in_order(self.sizes, self.first)).then("permute", Operation(permute, axes)).source
        return Value(self.steps, source, self.sizes, wanted, first and count > 1)

    def reshaped(self, sizes: Sequence[int]) -> "Value":
        if list(sizes) == self.sizes:
            return self
        value = self.ordered(False) if self.first and not self._has_one_order() else self
        return Value(self.steps, value.source, np.empty(self.sizes, bool).reshape(sizes).shape, value.held, False)

    def _has_one_order(self) -> bool:
        return self.sizes[-1] in (1, np.prod(self.sizes))

    def _held_as(self, shape: List[int]) -> "Value":
        if shape == self.held:
            return self
        if len(shape) == 1:
            return self.then("flatten", nn.Flatten())
        return self.then("reshape", Operation(reshape, shape))


def in_order(sizes: Sequence[int], first: bool) -> List[int]:
    return [sizes[-1], *sizes[:-1]] if first else list(sizes)


class Graph(nn.Module):
    """Runs its children in order, each on the outputs of those that `sources` names for it."""

    def __init__(self, steps: List[Step], outputs: Any) -> None:
        super().__init__()
        for step in steps:
            self.add_module(step.name, step.module)
        self.sources: Dict[str, List[str]] = {step.name: step.sources for step in steps}
        self.output_names = outputs  # of a step, or a dictionary of them by target

    def forward(self, inputs: Any) -> Any:
        values = {INPUT: inputs}
        for name, sources in self.sources.items():
            values[name] = getattr(self, name)(*[values[source] for source in sources])
        if isinstance(self.output_names, dict):
            return {target: values[name] for target, name in self.output_names.items()}
        return values[self.output_names]


def joined(steps: List[Step], outputs: Any) -> Any:
    """Return an nn.Sequential if each step takes only the one before, and else a Graph."""
    names = [INPUT, *(step.name for step in steps)]
    if outputs == names[-1] and all(step.sources == [before] for step, before in zip(steps, names)):
        return nn.Sequential(OrderedDict((step.name, step.module) for step in steps))
    return Graph(steps, outputs)
