"""Converts between Meadow's layout, with channels last, and PyTorch's, with channels first.

An export traces these conversions, so none of them reads the batch's size or a value.
"""

import copy
from typing import Any, Callable, Dict, List, Sequence

import numpy as np
import torch

CHANNELS = (1, 3, 4)


class Layout:
    def __init__(self, schema: Dict[str, Any]) -> None:
        lone = {"name": None, "shape": schema["input_shape"], "eight_bit_images": schema.get("eight_bit_images")}
        forms, self._dataset = schema.get("inputs") or [lone], schema.get("from_dataset") or {}
        self.names: List[str] = [form["name"] for form in forms]
        self.varying_targets = bool(self._dataset.get("varying_targets"))
        self._is_text = schema.get("characters") is not None
        self._moves_input = [self._is_channels_last(form["shape"]) or self._is_grey(form) for form in forms]
        shapes = [_first(form["shape"], moves) for form, moves in zip(forms, self._moves_input)]

        self.given_schema = dict(self._given_target(schema), input_shape=tuple(shapes[0]))
        if schema.get("inputs"):
            self.given_schema["inputs"] = [dict(form, shape=shape) for form, shape in zip(forms, shapes)]
        if schema.get("targets"):
            self.given_schema["targets"] = [self._given_target(target) for target in schema["targets"]]

        anomalies = bool(schema.get("anomalies"))
        self._reconstructed = shapes[0] if anomalies and self._moves_input[0] else None
        targets = [] if anomalies or self.varying_targets else schema.get("targets") or [schema]
        # The shapes of the targets that have several values, and so may have an output with channels.
        self._targets = [list(each["output_shape"]) for each in targets if not each["classes"]]
        self._unmoved = [shape for shape in self._targets if not self._is_channels_last(shape)]
        has_images = any(_is_mask(shape) or self._is_channels_last(shape) for shape in self._targets)
        self._moves_images = has_images or self._reconstructed is not None
        self.prefers_classes_first = False  # for as many steps as classes, where only the objective can tell

    def inputs_to_model(self, x: Any) -> Any:
        """Return the encoder's inputs as the user's code gets them: a tensor, or several in a dictionary by name.

        A Dataset's tuple stays a tuple.
        """
        if len(self.names) == 1:
            return self._input_to_model(x, 0)
        named = {name: self._input_to_model(x[at], at) for at, name in enumerate(self.names)}
        was_tuple = self._dataset and self.names == [f"input_{at}" for at in range(len(named))]
        return tuple(named.values()) if was_tuple else named

    def conversion_of_inputs(self) -> List[Any]:
        """Return all that decides what `inputs_to_model` does to an example's values."""
        return [self._moves_input, self._is_text, [sorted(form.items()) for form in self._dataset.get("inputs", ())]]

    def targets_to_model(self, y: Any) -> Any:
        """Return the encoder's targets as the user's code gets them. Class indices are int64."""
        return map_tensors(self._target_to_model, y)

    def outputs_from_model(self, outputs: Any) -> Any:
        return map_tensors(self._output_from_model, outputs)

    def _input_to_model(self, x: Any, at: int) -> Any:
        if self._dataset:
            form = self._dataset["inputs"][at]
            x = x.reshape(-1, *form["shape"])
            return x if form["dtype"].startswith(("float", "bfloat")) else x.to(getattr(torch, form["dtype"]))
        return x.long() if self._is_text else _channels_first(x) if self._moves_input[at] else x

    def _target_to_model(self, target: Any) -> Any:
        if not target.is_floating_point():
            return target.long()
        return _channels_first(target) if self._is_moved_image(target) else target

    def _output_from_model(self, output: Any) -> Any:
        shape = _shape_of(output)
        if self._reconstructed and np.prod(shape) == np.prod(self._reconstructed):
            output = output.reshape(-1, *self._reconstructed)  # a flat output is in the order of the module's input
        # Such as (classes, steps), which is how PyTorch's losses take a class for each step.
        could_be_last = shape[:-1] in self._targets and not self.prefers_classes_first
        has_classes_first = len(shape) > 1 and shape[1:] in self._targets and not could_be_last
        if self._is_moved_image(output) or (has_classes_first and shape not in self._unmoved):
            return output.permute(0, *range(2, output.dim()), 1)
        return output

    def _is_moved_image(self, batch: Any) -> bool:
        return self._moves_images and batch.dim() >= 4 and _shape_of(batch) not in self._unmoved

    def _given_target(self, target: Dict[str, Any]) -> Dict[str, Any]:
        shape = target["output_shape"]
        return dict(target, output_shape=_first(shape, self._is_channels_last(shape)))

    def _is_channels_last(self, shape: Sequence[int]) -> bool:
        """Whether this is the shape of an image or a volume, and its channels do not plainly come first."""
        if self._dataset or len(shape) not in (3, 4):
            return False
        if len(shape) == 4:
            return shape[-1] in CHANNELS
        return shape[-1] in CHANNELS or not (shape[0] in CHANNELS or shape[0] < min(shape[1:]))

    def _is_grey(self, form: Dict[str, Any]) -> bool:
        return not self._dataset and len(form["shape"]) == 2 and bool(form.get("eight_bit_images"))


def map_tensors(change: Callable[[Any], Any], nested: Any, kind: Any = torch.Tensor) -> Any:
    """Apply `change` to each tensor, or each value of another `kind`, within dictionaries, lists and tuples."""
    if isinstance(nested, kind):
        return change(nested)
    if isinstance(nested, dict):
        same_type = copy.copy(nested)  # such as Hugging Face's outputs, whose entries are attributes too
        for key, each in nested.items():
            same_type[key] = map_tensors(change, each, kind)
        return same_type
    if isinstance(nested, (list, tuple)):
        changed = [map_tensors(change, each, kind) for each in nested]
        if hasattr(nested, "_fields"):  # a named tuple
            return type(nested)(*changed)
        return changed if isinstance(nested, list) else tuple(changed)
    return nested


def tensors_in(nested: Any) -> List[Any]:
    if isinstance(nested, (dict, list, tuple)):
        return [each for part in (nested.values() if isinstance(nested, dict) else nested) for each in tensors_in(part)]
    return [nested] if torch.is_tensor(nested) else []


def _shape_of(batch: Any) -> List[int]:
    return [int(size) for size in batch.shape[1:]]


def _is_mask(shape: Sequence[int]) -> bool:
    """Whether a target has one value for each pixel. An output for it has its classes last in Meadow's layout."""
    return len(shape) == 2 or (len(shape) == 3 and shape[0] == 1)


def _first(shape: Sequence[int], moves: bool) -> List[int]:
    if not moves:
        return list(shape)
    return [1, *shape] if len(shape) == 2 else [shape[-1], *shape[:-1]]


def _channels_first(x: Any) -> Any:
    """Return the batch with ordinary strides. Convolutions pass on any others, and the user's `view` then fails."""
    if x.dim() == 3:
        return x.unsqueeze(1)
    if int(x.shape[-1]) == 1:  # `contiguous` would leave the strides of channels last
        return x.squeeze(x.dim() - 1).unsqueeze(1)
    return x.permute(0, x.dim() - 1, *range(1, x.dim() - 1)).contiguous()
