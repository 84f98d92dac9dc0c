"""The steps without weights for which torch.nn has no module, or none that torch 1.9 exports."""

from typing import Any, Callable, Sequence

import torch
from torch import nn


class Operation(nn.Module):
    """Calls `function` on the module's inputs, followed by the fixed `arguments`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        super().__init__()
        self.function, self.arguments = function, arguments

    def forward(self, *values: Any) -> Any:
        return self.function(*values, *self.arguments)

    def extra_repr(self) -> str:
        return ", ".join([self.function.__name__, *map(str, self.arguments)])


class Rescale(nn.Module):
    """Multiplies by `scale` and adds `offset`. Both come from the schema, so they are not in the state dictionary."""

    def __init__(self, scale: Any, offset: Any) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32), persistent=False)
        self.register_buffer("offset", torch.tensor(offset, dtype=torch.float32), persistent=False)

    def forward(self, values: Any) -> Any:
        return values * self.scale + self.offset


def reshape(values: Any, shape: Sequence[int]) -> Any:
    return values.reshape(-1, *shape)


def permute(values: Any, axes: Sequence[int]) -> Any:
    return values.permute(*axes)


def crop(values: Any, axis: int, start: int, stop: int) -> Any:
    return values[(*[slice(None)] * axis, slice(start, stop))]


def largest(values: Any, axis: int) -> Any:
    return values.max(axis)[0]


def concatenate(*values_then_axis: Any) -> Any:
    return torch.cat(values_then_axis[:-1], values_then_axis[-1])
