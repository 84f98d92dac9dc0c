"""Runs a batch as usual, and records each operation on its inputs and on what is computed from them."""

import re
from collections import Counter
from typing import Any, Dict, List, Optional, Set, Tuple

import numpy as np
import torch

from meadow.trainer.pytorch.front.arguments import Ref, Weight, leaves, mapped
from meadow.trainer.pytorch.front.graph import INPUTS, Call, Output
from meadow.trainer.pytorch.front.placeholders import (
    Form,
    Placeholder,
    Summary,
    Tracked,
    TrackedBatch,
    is_autocasting,
    refs_of,
    value_of,
    version_of,
)
from meadow.trainer.pytorch.network import as_array

SAMPLED = 1024  # values of each tensor, by which two recordings are compared
FUNCTION_TYPES = ("function", "builtin_function_or_method", "method_descriptor", "wrapper_descriptor", "method-wrapper")
MULTIPLYING = re.compile("conv|linear|matmul|mm$|einsum|lstm|gru|rnn|attention")


class Recorder:
    """What the recordings of one module share. The same call has the same number in each."""

    def __init__(self, module: Any, ends: Set[str]) -> None:
        """A call that takes a weight named in `ends` is not recorded, and nor is anything that follows from it."""
        self.module, self.ends = module, ends
        self.numbers: Dict[Any, int] = {"inputs": INPUTS}


class Recording(TrackedBatch):
    def __init__(self, recorder: Recorder, inputs: Any, size: int, sampled: int = 0) -> None:
        """Some values of each tensor are kept, for the example at the place `sampled`."""
        self._recorder, self.size, self._sampled = recorder, size, sampled
        named = [*recorder.module.named_parameters(), *recorder.module.named_buffers()]
        self._weights = {id(tensor): Weight(name, tensor) for name, tensor in named}
        self._counts: Dict[Any, int] = Counter()
        self.calls: Dict[int, Call] = {}
        self.samples: Dict[Ref, Dict[int, Any]] = {}  # for each axis that may be the batch's
        self.random: Set[int] = set()  # the calls that drew random numbers
        self.opaque: Set[int] = set()  # the calls that would not do the same if they were run again
        self.without_gradient: Set[int] = set()  # the calls under `torch.no_grad`
        self.inputs = self._add(INPUTS, Call(None, "inputs", (), (), inputs, [], None, 0), [])

    def value_of(self, tracked: Tracked) -> Any:
        return tracked.value

    def call(self, function: Any, name: str, arguments: Tuple[Any, Dict[str, Any]], summary: Summary) -> Any:
        given, others = summary.placeholders, summary.tensors
        args, kwargs = mapped(value_of, arguments)
        if any(map(self._ends_recording, others)):
            return function(*args, **kwargs)
        recorded = mapped(self._as_recorded, arguments)
        tensors = [*map(value_of, given), *others]
        versions, state = list(map(version_of, tensors)), random_state(tensors[0].device)
        result = function(*args, **kwargs)
        written = [at for at, each in enumerate(tensors) if version_of(each) != versions[at]]
        if _works_in_place(name, kwargs) and args and not written:
            written = [at for at, each in enumerate(tensors) if each is args[0]][:1]
        key = name, refs_of(given)
        self._counts[key] += 1
        number = self._recorder.numbers.setdefault((key, self._counts[key]), len(self._recorder.numbers))
        if random_state(tensors[0].device) != state:
            self.random.add(number)
        if not torch.is_grad_enabled():
            self.without_gradient.add(number)
        if written[1:] or any(at >= len(given) for at in written) or _is_opaque(function, name, result):
            self.opaque.add(number)
        if any(each is other for each in leaves(result, torch.Tensor) for other in others):
            self.opaque.add(number)
        first = next((at for at in written if at < len(given)), None)
        cost = _cost(recorded, result) / self.size if MULTIPLYING.search(name.rpartition(".")[2]) else 0
        return self._add(number, Call(function, name, recorded, key[1], result, [], first, cost), given)

    def _ends_recording(self, tensor: Any) -> bool:
        weight = self._weights.get(id(tensor))
        return weight.name in self._recorder.ends if weight else bool(tensor.requires_grad)

    def _as_recorded(self, leaf: Any) -> Any:
        if isinstance(leaf, Placeholder):
            return leaf.tracked.ref
        return (self._weights.get(id(leaf)) or leaf.detach().clone()) if torch.is_tensor(leaf) else leaf

    def _add(self, number: int, call: Call, given: List[Placeholder]) -> Any:
        """Record the call, and return its result with placeholders."""
        values, tensors = list(map(value_of, given)), leaves(call.result, torch.Tensor)
        count, placeholders = len(tensors), []
        if call.written is not None and not any(each is values[call.written] for each in tensors):
            tensors.append(values[call.written])
        for at, tensor in enumerate(tensors):
            ref, output = Ref(number, at), _output(tensor, values)
            form = Form(output.shape, output.dtype, output.device)
            if output.is_source and output.source is not None:
                placeholder = given[output.source]
                placeholder.tracked.ref, placeholder.tracked.form = ref, form
            else:
                placeholder = Placeholder.of(Tracked(self, ref, form, tensor))
            placeholders.append(placeholder)
            call.outputs.append(output)
            axes = [axis for axis, size in enumerate(tensor.shape) if size == self.size]
            self.samples[ref] = {axis: _sample(tensor.detach().select(axis, self._sampled)) for axis in axes}
        self.calls[number] = call._replace(result=_with(call.result, list(range(count))))
        return _with(call.result, placeholders) if count else call.result


def is_compiled(module: Any) -> bool:
    """Whether a part of the module runs its operations where no placeholder sees them."""
    parts = list(module.modules())
    return any(isinstance(each, torch.jit.ScriptModule) or type(each).__name__ == "OptimizedModule" for each in parts)


def random_state(device: Any) -> bytes:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return b"".join(each.numpy().tobytes() for each in states)


def _with(result: Any, replacements: List[Any]) -> Any:
    remaining = iter(replacements)
    return mapped(lambda leaf: next(remaining) if torch.is_tensor(leaf) else leaf, result)


def _works_in_place(name: str, kwargs: Dict[str, Any]) -> bool:
    """Tell by the name, for a tensor of `torch.inference_mode`, which does not count its changes."""
    return bool(kwargs.get("inplace")) or name.endswith("__setitem__") or (name[-1] == "_" and name[-2] != "_")


def _is_opaque(function: Any, name: str, result: Any) -> bool:
    module, _, short = name.rpartition(".")
    # The cache's key has only a function's name. So it must hold no code or weights of the user's, as TorchScript does.
    is_torchs = module.split(".")[0] == "torch" and type(function).__name__ in FUNCTION_TYPES and "_ops" not in module
    reads_values = any(each is not None and not torch.is_tensor(each) for each in leaves(result))
    has_effect = short in ("requires_grad_", "register_hook", "retain_grad", "backward", "__set__") or "empty" in short
    return not is_torchs or reads_values or has_effect or is_autocasting()


def _output(tensor: Any, given: List[Any]) -> Output:
    same = [at for at, each in enumerate(given) if each is tensor]
    sharing = same or [at for at, each in enumerate(given) if _memory(each) == _memory(tensor)]
    source: Optional[int] = sharing[0] if sharing else None
    order = tuple(sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis)))
    return Output(tuple(tensor.shape), tensor.dtype, tensor.device, order, source, bool(same))


def _memory(tensor: Any) -> int:
    return int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size())


def _sample(example: Any) -> Any:
    values = as_array(example).reshape(-1)
    return values[np.linspace(0, len(values) - 1, min(SAMPLED, len(values))).astype(int)]


def _cost(arguments: Any, result: Any) -> float:
    """Estimate the multiplications: each output value takes one row of each matrix or kernel."""
    tensors = [each.tensor if isinstance(each, Weight) else each for each in leaves(arguments, (Weight, torch.Tensor))]
    size = sum(each.numel() for each in leaves(result, torch.Tensor)[:1])
    matrices = [each for each in tensors if each.dim() > 1 and min(each.shape[0], each.numel()) > 1]
    if len(matrices) == 1:
        return float(size * matrices[0][0].numel())
    width = max([1, *(each.shape[-1] for each in leaves(result, torch.Tensor)[:1] if each.dim())])
    return float(size / width * sum(each.numel() for each in matrices))  # as in an LSTM, or attention
