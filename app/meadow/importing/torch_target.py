"""The part of an import that needs PyTorch: reading a .pt file, and a module as the target."""

from collections import defaultdict
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from meadow.data.arrays import Array
from meadow.importing.layers import (
    BATCH_NORM,
    BIAS,
    CONVOLUTION,
    COUNT,
    DENSE,
    MEAN,
    OTHER,
    POOLING,
    VARIANCE,
    WEIGHT,
    ModelLayer,
    Window,
)
from meadow.importing.source import ROOT
from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.layout import tensors_in
from meadow.trainer.pytorch.state_files import read_state

KINDS: dict[str, tuple[Any, ...]] = {
    DENSE: (nn.Linear,),
    CONVOLUTION: (nn.Conv1d, nn.Conv2d, nn.Conv3d),
    BATCH_NORM: (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm),
    POOLING: (nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d),
}

Call = tuple[Array | None, Array | None]  # a module's first input and its output, if they are tensors


def read_arrays(path: str) -> dict[str, Array]:
    """Return the state dictionary in a .pt file. NumPy lacks bfloat16, so narrow floats become float32."""
    arrays = {}
    for name, tensor in read_state(path).items():
        if tensor.is_quantized or tensor.is_complex() or tensor.is_meta:
            raise Refusal(f"{path}: {name!r} does not hold plain real numbers", "Import unquantized weights.")
        is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
        arrays[name] = (tensor.float() if is_narrow else tensor).to_dense().numpy()
    return arrays


class TorchTarget:
    def __init__(self, learner: Any) -> None:
        self._learner, self._module = learner, learner.network.module
        self._tensors: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, tensor in self._module.state_dict().items():
            layer, _, role = key.rpartition(".")
            if isinstance(tensor, torch.Tensor):
                self._tensors[layer or ROOT][role] = tensor
        self._filled: dict[Any, tuple[str, Array]] = {}  # by memory, which tied weights share
        self._named = {
            name or ROOT: module
            for name, module in self._module.named_modules(remove_duplicate=False)
            if (name or ROOT) in self._tensors or not any(module.children())
        }

    def layers(self) -> list[ModelLayer]:
        calls: dict[str, Call] = {}
        with suppress(Exception):  # a module that needs its targets has no plain forward pass, and names must do
            calls, _ = self._run(self._learner.inputs.filled())
        names = [*calls, *(name for name in self._named if name not in calls)]
        return [self._describe(name, calls.get(name)) for name in names]

    def fill(self, layer: str, role: str, tensor: Array) -> None:
        own = self._tensors[layer][role]
        twin, values = self._filled.setdefault((own.data_ptr(), own.shape), (layer, tensor))
        if not np.array_equal(values, tensor, equal_nan=True):
            raise Refusal(f"the model ties {layer} to {twin}, and their weights differ in the source", "Untie them.")
        own.copy_(torch.from_numpy(tensor))

    def trace(self, batch: Any) -> dict[str, Array]:
        calls, final = self._run(batch)
        arrays = {} if final is None else {"final": final}
        for at, name in enumerate(name for name in calls if name in self._tensors):
            given, output = calls[name]
            if output is not None:
                arrays[f"outputs/{name}"] = output
            if (at == 0 or self._kind(name) == BATCH_NORM) and given is not None:
                arrays[f"inputs/{name}"] = given
        return arrays

    def save(self, path: str) -> None:
        self._learner.save(path)

    def _run(self, batch: Any) -> tuple[dict[str, Call], Array | None]:
        calls: dict[str, Call] = {}

        def hook(name: str) -> Any:
            def record(_: Any, arguments: Any, output: Any) -> None:
                calls.setdefault(name, (_copy(arguments[0] if arguments else None), _copy(output)))

            return record

        with ExitStack() as stack:
            for name, module in self._named.items():
                stack.callback(module.register_forward_hook(hook(name)).remove)
            stack.enter_context(torch.no_grad())
            network = self._learner.network.eval()
            outputs = tensors_in(network(network.tensors(batch)))
        return calls, _copy(outputs[0]) if len(outputs) == 1 else None

    def _kind(self, name: str) -> str:
        kind = next((kind for kind, classes in KINDS.items() if isinstance(self._named[name], classes)), OTHER)
        roles = set(self._tensors.get(name, ()))
        needed = {DENSE: WEIGHT, CONVOLUTION: WEIGHT, BATCH_NORM: MEAN}.get(kind)
        is_plain = roles <= {WEIGHT, BIAS, MEAN, VARIANCE, COUNT} and (needed is None or needed in roles)
        return kind if is_plain else OTHER

    def _describe(self, name: str, call: Call | None) -> ModelLayer:
        module, kind = self._named[name], self._kind(name)
        is_depthwise = kind == CONVOLUTION and module.groups == module.in_channels > 1
        return ModelLayer(
            name,
            type(module).__name__,
            kind,
            {role: list(tensor.shape) for role, tensor in self._tensors.get(name, {}).items()},
            is_called=call is not None,
            channels=module.in_channels if is_depthwise else None,
            copies_any=True,
            is_constant=kind == OTHER and not list(module.parameters(recurse=False)),
            epsilon=module.eps if kind == BATCH_NORM else None,
            window=_window(module, call[0]) if kind == POOLING and call and call[0] is not None else None,
        )


def _window(pooling: Any, given: Array) -> Window:
    sizes = list(given.shape[2:])
    settings = (pooling.kernel_size, pooling.stride, pooling.padding)
    spans, strides, padding = (np.broadcast_to(each, len(sizes)).tolist() for each in settings)
    return Window(sizes, spans, strides, padding, pooling.ceil_mode)


def _copy(tensor: Any) -> Array | None:
    """Copy the values, since the next layer may change them in place."""
    return tensor.detach().float().numpy().copy() if isinstance(tensor, torch.Tensor) else None
