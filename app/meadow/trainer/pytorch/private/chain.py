"""Computes per-example gradients from one pass over a whole batch, for an nn.Sequential of standard layers.

A layer's gradient for one example follows from its input and its output's gradient (Goodfellow, 2015). That holds only
if nothing mixes the examples, so every layer and the loss must be of a kind that is known not to.
"""

from typing import Any, List, Optional, Tuple

import torch
from torch import nn

from meadow.trainer.pytorch.builtin.operations import Operation, Rescale
from meadow.trainer.pytorch.objective import Objective
from meadow.trainer.pytorch.private.clipping import Gradients, OuterProducts

WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d)
PLAIN = (
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Identity, nn.Dropout),
    *(nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d),
    *(nn.ConstantPad1d, nn.ZeroPad2d, Operation, Rescale),
)


class Chain:
    def __init__(self, layers: List[Any], parameters: List[Any], objective: Objective) -> None:
        self._layers, self._parameters, self._objective = layers, parameters, objective
        self.values_held = 0  # about how many, for each example of the last batch

    def gradients(self, batch: Any) -> Gradients:
        (value, targets), self.values_held = batch, 0
        count, seen = len(value), []
        for layer in self._layers:
            given = value.clone() if getattr(layer, "inplace", False) else value
            if isinstance(layer, nn.MaxPool2d) and given.dim() == 4:  # several times faster on a CPU
                given = given.contiguous(memory_format=torch.channels_last)
            value = layer(given)
            if len(value) != count or given.dim() < (layer.weight.dim() if type(layer) in WEIGHTED else 2):
                raise ValueError("a layer takes the batch's axis for another")
            self.values_held += value[0].numel()
            if any(each.requires_grad for each in layer.parameters()):
                seen.append((layer, given.detach(), value))
        loss = self._objective.loss(value.contiguous(), targets, True) * (1 if self._objective.is_sum else count)
        found = {}
        for (layer, given, _), back in zip(seen, torch.autograd.grad(loss, [output for _, _, output in seen])):
            given, back = _by_place(layer, given, back)
            is_outer = given.shape[1] == 1
            weight = OuterProducts(back[:, 0], given[:, 0]) if is_outer else (back.transpose(1, 2) @ given).flatten(1)
            found[id(layer.weight)], found[id(layer.bias)] = weight, back.sum(1)
            self.values_held += given[0].numel() + (0 if is_outer else layer.weight.numel())
        return [found[id(each)] for each in self._parameters]


def as_chain(model: Any, parameters: List[Any], objective: Objective) -> Optional[Chain]:
    """Return the model as a Chain, or None if it has a layer, a hook, a tied weight or a loss that Chain lacks."""
    if not objective.is_separable or not all(map(_is_known, model.modules())):
        return None
    layers = _layers(model)
    used = [id(each) for layer in layers for each in layer.parameters() if each.requires_grad]
    return Chain(layers, parameters, objective) if sorted(used) == sorted(map(id, parameters)) else None


def _layers(module: Any) -> List[Any]:
    return [layer for part in module for layer in _layers(part)] if type(module) is nn.Sequential else [module]


def _is_known(module: Any) -> bool:
    kind = type(module)
    if module._forward_pre_hooks or module._forward_hooks or module._backward_hooks or "forward" in vars(module):
        return False
    if kind in (nn.Conv1d, nn.Conv2d):
        is_plain = module.groups == 1 and set(module.dilation) == {1} and module.padding_mode == "zeros"
        return is_plain and not isinstance(module.padding, str)
    if kind in (nn.Softmax, nn.LogSoftmax):
        return module.dim in (1, -1)
    return module.start_dim >= 1 if kind is nn.Flatten else kind in (nn.Sequential, nn.Linear, *PLAIN)


def _by_place(layer: Any, given: Any, back: Any) -> Tuple[Any, Any]:
    """Return the input and the output's gradient as (examples, places, values), at each place that the weight meets."""
    count = len(given)
    if isinstance(layer, nn.Linear):
        return given.reshape(count, -1, given.shape[-1]), back.reshape(count, -1, back.shape[-1])
    patches = nn.functional.pad(given, [side for each in reversed(layer.padding) for side in (each, each)])
    for axis, (size, stride) in enumerate(zip(layer.kernel_size, layer.stride), 2):
        patches = patches.unfold(axis, size, stride)
    patches = patches.movedim(1, given.dim() - 1).reshape(count, -1, layer.weight[0].numel())
    return patches, back.flatten(2).transpose(1, 2)
