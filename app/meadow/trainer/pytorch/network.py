"""The user's module, behind the conversions that give it Meadow's batches."""

import inspect
from contextlib import contextmanager
from typing import Any, Callable, Iterator, List, Optional, Sequence, Tuple

import numpy as np
import torch
from torch import nn

from meadow.trainer.pytorch.front.placeholders import TrackedBatch
from meadow.trainer.pytorch.layout import Layout, map_tensors
from meadow.trainer.pytorch.varying_targets import unpack_targets


class Network(nn.Module):
    """Takes the encoder's inputs as tensors, and returns outputs in Meadow's layout."""

    def __init__(self, module: Any, layout: Layout, device: Any = "cpu") -> None:
        super().__init__()
        self.device = torch.device(device)
        self.module, self.layout = module.to(self.device), layout
        floats = (each.dtype for each in module.parameters() if each.is_floating_point())
        self.dtype = next(floats, torch.float32)  # of the inputs
        self._is_plain = self.device.type == "cpu" and self.dtype == torch.float32
        self.passing = _passing(module, layout.names)
        self.kept_in_eval = _left_in_eval(module)  # by name
        self.needs_two = False  # whether the module fails on a batch of one, or drops its axis as `squeeze()` does
        for each in module.modules():
            if isinstance(each, (nn.Embedding, nn.EmbeddingBag)):
                each.register_forward_pre_hook(_as_indices)
        _without_fast_attention(module)

    def forward(self, x: Any) -> Any:
        return self.layout.outputs_from_model(self.own_outputs(x))

    def own_outputs(self, x: Any) -> Any:
        """Like `forward`, but return the outputs as the module gives them."""
        return self.call(self.layout.inputs_to_model(self._placed(x)))

    def call(self, inputs: Any, module: Any = None) -> Any:
        """Return the module's own outputs, for inputs in its own layout. `module` is a wrapper to call instead."""
        module = self.module if module is None else module
        if self.passing == "whole":
            return module(inputs)
        if not isinstance(inputs, dict):
            return module(*inputs)
        return module(**inputs) if self.passing == "by name" else module(*inputs.values())

    def tensors(self, arrays: Any) -> Any:
        """Return NumPy arrays as tensors on the module's device, with floats of the module's type."""
        return self._placed(map_tensors(torch.from_numpy, arrays, np.ndarray))

    def inputs_of(self, x: Any) -> Any:
        """Return the encoder's inputs as the user's code gets them."""
        return x.inputs if isinstance(x, TrackedBatch) else self.layout.inputs_to_model(self.tensors(x))

    def batch(self, x: Any, y: Any) -> Tuple[Any, Any]:
        """Return the encoder's batch as the user's code gets it."""
        inputs = self.inputs_of(x)
        if self.layout.varying_targets:
            return inputs, unpack_targets(y, self.device)
        return inputs, self.layout.targets_to_model(self.tensors(y))

    def predict(self, x: Any) -> Any:
        """Return the outputs for the encoder's batch as NumPy arrays, in eval mode."""
        if self.module.training:
            self.eval()
        with torch.no_grad():
            inputs = self.inputs_of(x)
            outputs = doubled(self.call, inputs) if self.needs_two and size_of(x) == 1 else self.call(inputs)
            return map_tensors(as_array, self.layout.outputs_from_model(outputs))

    def train(self, mode: bool = True) -> "Network":
        self.training = mode
        self.module.train(mode)
        if self.kept_in_eval:
            for name, each in self.module.named_modules():
                if name in self.kept_in_eval:
                    each.eval()
        return self

    def train_without_layers(self) -> None:
        """Put the model's own code in train mode, and leave its layers, such as dropout, in eval mode."""
        for each in self.module.modules():
            is_layer = type(each).__module__.startswith("torch.nn.") or is_batch_norm(each)
            each.training = not is_layer and (each is self.module or bool(list(each.children())))

    @contextmanager
    def keeping_buffers(self) -> Iterator[None]:
        """Undo what the block does to the buffers, as a test does that puts the module in train mode."""
        holders = [each._buffers for each in self.module.modules() if each._buffers]
        kept = [(one, key, each.clone()) for one in holders for key, each in one.items() if each is not None]
        try:
            yield
        finally:
            for holder, key, values in kept:
                now = holder[key]
                is_comparable = now is not None and now.shape == values.shape and now.layout == torch.strided
                if is_comparable and not torch.equal(now, values):
                    now.data.copy_(values)

    def _placed(self, tensors: Any) -> Any:
        if self._is_plain:
            return tensors
        return map_tensors(lambda x: x.to(self.device, self.dtype if x.is_floating_point() else x.dtype), tensors)


def as_array(tensor: Any) -> Any:
    """Return the tensor's values, in float32 if they have 16 bits. The array may share the tensor's memory."""
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor).numpy()


def size_of(x: Any) -> int:
    """Return the number of examples in the encoder's inputs."""
    return len(x[0] if isinstance(x, tuple) else x)


def doubled(call: Callable[[Any], Any], inputs: Any) -> Any:
    """Return the outputs for a batch of one, by passing the example twice."""
    outputs = call(map_tensors(lambda each: torch.cat([each, each]), inputs))
    return map_tensors(lambda each: each[:1] if each.shape[:1] == (2,) else each, outputs)


def is_batch_norm(module: Any) -> bool:
    scripted = getattr(module, "original_name", "") if isinstance(module, torch.jit.ScriptModule) else ""
    return isinstance(module, nn.modules.batchnorm._BatchNorm) or scripted.startswith("BatchNorm")


def _as_indices(_: Any, given: Sequence[Any]) -> Optional[Tuple[Any, ...]]:
    """Give an embedding whole numbers, since the encoder makes every input a float."""
    return (given[0].long(), *given[1:]) if given and given[0].is_floating_point() else None


def _without_fast_attention(module: Any) -> None:
    """Turn off a transformer's fast path for eval mode. It gives zeros at padded places, where training does not."""
    if hasattr(torch.backends, "mha"):
        torch.backends.mha.set_fastpath_enabled(False)
    for each in module.modules():
        if isinstance(each, nn.TransformerEncoder):
            each.enable_nested_tensor = False  # before PyTorch 2.2, which has no such switch


def _passing(module: Any, names: List[str]) -> str:
    """Return how `forward` takes the inputs: `whole` as one tensor or dictionary, `by name`, or `in order`."""
    if len(names) == 1:
        return "whole"
    parameters = inspect.signature(module.forward).parameters
    kinds = [each.kind for each in parameters.values()]
    if set(names) <= set(parameters) or kinds == [inspect.Parameter.VAR_KEYWORD]:
        return "by name"
    required = [each for each in parameters.values() if each.default is each.empty and each.kind != each.VAR_KEYWORD]
    return "whole" if len(required) == 1 and inspect.Parameter.VAR_POSITIONAL not in kinds else "in order"


def _left_in_eval(module: Any) -> List[str]:
    """Return the parts that build_model put in eval mode to freeze them, which `train()` would undo.

    A part with weights to train does not count, since some libraries return every pretrained model in eval mode.
    """
    found = []
    for prefix, parent in module.named_modules() if module.training else ():
        for name, part in parent.named_children() if parent.training else ():
            is_frozen = not any(each.requires_grad for each in part.parameters())
            if not part.training and (is_frozen or is_batch_norm(part)):
                found.append(f"{prefix}.{name}".lstrip("."))
    return found
