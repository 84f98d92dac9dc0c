"""The vocabulary's layers that have weights, as torch.nn layers that start as Keras's do."""

from typing import Any, List, Optional, Sequence, Tuple

import torch
from torch import nn

from meadow.trainer.pytorch.builtin.graph import Value

# Softmax and sigmoid are left out, since PyTorch's losses take logits.
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "softmax": None, "sigmoid": None, None: None}


class Weighted:
    kind = ""

    def __init__(
        self,
        units: int,
        kernel_size: int = 1,
        strides: int = 1,
        padding: str = "valid",
        activation: Optional[str] = None,
        use_bias: bool = True,
        kernel_initializer: str = "glorot_uniform",
        trainable: bool = True,
        name: Optional[str] = None,
    ) -> None:
        self.units, self.kernel, self.stride, self.padding = units, kernel_size, strides, padding
        self.has_bias, self._trainable, self._name = use_bias, trainable, name
        self._activation = ACTIVATIONS[activation]
        self._initialize = {"glorot_uniform": nn.init.xavier_uniform_, "zeros": nn.init.zeros_}[kernel_initializer]

    def __call__(self, value: Value) -> Value:
        value, self._module, places = self.build(value)
        self._initialize(self._module.weight)
        if self.has_bias:
            nn.init.zeros_(self._module.bias)
        value = value.then(
            self.kind, self._module.requires_grad_(self._trainable), [*places, self.units], name=self._name
        )
        return value.then(self._activation.__name__.lower(), self._activation()) if self._activation else value

    def build(self, value: Value) -> Tuple[Value, Any, List[int]]:
        """Return `value` as the module takes it, the module, and its output's sizes before the channels."""
        raise NotImplementedError

    def set_weights(self, arrays: Sequence[Any]) -> None:
        """Set the kernel, which has its inputs and then its outputs on the last axes, and the bias."""
        kernel, *bias = map(torch.as_tensor, arrays)
        with torch.no_grad():
            self._module.weight.copy_(kernel.permute(-1, -2, *range(kernel.dim() - 2)))
            if bias:
                self._module.bias.copy_(bias[0])


class Dense(Weighted):
    kind = "linear"

    def build(self, value: Value) -> Tuple[Value, Any, List[int]]:
        return value.ordered(False), nn.Linear(value.sizes[-1], self.units, self.has_bias), value.sizes[:-1]


class Convolution(Weighted):
    kind = "conv"

    def build(self, value: Value) -> Tuple[Value, Any, List[int]]:
        value, (*places, channels) = value.ordered(True), value.sizes
        totals = [0] * len(places)
        if self.padding == "same":
            totals = [max(0, self.kernel - 1 - (size - 1) % self.stride) for size in places]
        around = tuple(total // 2 for total in totals)
        if any(total % 2 for total in totals):  # Keras puts the odd zero at the end, and torch pads both ends alike
            value, around = padded(value, [(total // 2, total - total // 2) for total in totals]), (0,) * len(places)
        convolution = nn.Conv1d if len(places) == 1 else nn.Conv2d
        module = convolution(channels, self.units, self.kernel, self.stride, around, bias=self.has_bias)
        return value, module, [(size + total - self.kernel) // self.stride + 1 for size, total in zip(places, totals)]


class TransposedConvolution(Weighted):
    """Has only Keras's "same" padding, for a kernel and a stride that are both even."""

    kind = "deconv"

    def build(self, value: Value) -> Tuple[Value, Any, List[int]]:
        module = nn.ConvTranspose2d(
            value.sizes[-1], self.units, self.kernel, self.stride, (self.kernel - self.stride) // 2, bias=self.has_bias
        )
        return value.ordered(True), module, [size * self.stride for size in value.sizes[:-1]]


def padded(value: Value, margins: Sequence[Tuple[int, int]]) -> Value:
    """Add zeros before and after each axis but the channels."""
    if not any(map(any, margins)):
        return value
    amounts = tuple(amount for margin in reversed(margins) for amount in margin)
    module = nn.ConstantPad1d(amounts, 0.0) if len(margins) == 1 else nn.ZeroPad2d(amounts)
    sizes = [size + sum(margin) for size, margin in zip(value.sizes, margins)]
    return value.ordered(True).then("pad", module, [*sizes, value.sizes[-1]])
