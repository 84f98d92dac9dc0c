"""Finds the inputs and the target in one item of a Dataset, and turns their tensors and images into NumPy arrays."""

from collections.abc import Mapping
from typing import Any, Callable, Tuple

import numpy as np
import torch

from meadow.trainer.example_writer import BOX_NAMES, NUMBERS, Arrays, Unfit, is_numbers, plain_array
from meadow.trainer.packed_targets import Tagged
from meadow.trainer.pytorch.varying_targets import tag_of

TARGET_NAMES = {"y", "label", "labels", "target", "targets"}
INPUT_NAMES = {"x", "input", "inputs", "image", "img", "pixel_values"}
WHITE = {"uint8": 255, "uint16": 65535}

Note = Callable[[str], None]


def split_item(item: Any, note: Note) -> Tuple[Any, Any]:
    """Return the item's inputs, and its target or None."""
    if isinstance(item, Mapping):
        return _split_dictionary(item, note)
    if not isinstance(item, (tuple, list)) or not item or (isinstance(item, list) and is_numbers(item)):
        return item, None
    if len(item) > 2:
        note(f"An item has {len(item)} parts. The last is taken for the target, and the others for inputs")
        return tuple(item[:-1]), item[-1]
    return item[0], item[1] if len(item) == 2 else None


def _split_dictionary(item: Any, note: Note) -> Tuple[Any, Any]:
    inputs, targets = ([key for key in item if key in names] for names in (INPUT_NAMES, TARGET_NAMES))
    if inputs and (not targets or BOX_NAMES.intersection(item)):
        targets = [key for key in item if key not in inputs]
    inputs = [key for key in item if key not in targets and not isinstance(item[key], str)]
    if len(item) > 2:
        note(f"Of an item's entries, the model gets {', '.join(map(repr, inputs))}")
    target = {key: item[key] for key in targets} if len(targets) > 1 else item[targets[0]] if targets else None
    return {key: item[key] for key in inputs}, target


def input_arrays(inputs: Any) -> Arrays:
    """Return the inputs by name. Those in a tuple are named input_0, input_1 and so on."""
    if isinstance(inputs, (tuple, list)) and not is_numbers(inputs):
        inputs = {f"input_{at}": each for at, each in enumerate(inputs)}
    named = inputs if isinstance(inputs, Mapping) else {"": inputs}
    if not named:
        raise Unfit("has no input of numbers", "Return (inputs, target), and turn any text into token numbers.")
    return {str(name): _input_array(each) for name, each in named.items()}


def _input_array(value: Any) -> Any:
    if _is_image(value):
        return _scaled_pixels(value)
    if torch.is_tensor(value):
        return _from_tensor(value)
    if isinstance(value, (*NUMBERS, np.ndarray, np.number, np.bool_)) or is_numbers(value):
        return plain_array(value)
    raise Unfit(
        f"has an input of the type {type(value).__name__}",
        "Make each input a tensor, an array, a PIL image or a number. Turn text into token numbers, padded to one "
        "length. Put several inputs side by side in one tuple or dictionary.",
    )


def plain_target(value: Any) -> Any:
    """Return the target in its own structure, with arrays in place of its tensors and images."""
    if value is None or isinstance(value, (*NUMBERS, str)):
        return _finite(value) if isinstance(value, float) else value
    if isinstance(value, Mapping) and all(isinstance(key, (str, int)) for key in value):
        return {key: plain_target(each) for key, each in value.items()}
    if isinstance(value, (tuple, list)):
        return (list if isinstance(value, list) else tuple)(map(plain_target, value))
    if torch.is_tensor(value):
        return Tagged(_finite(_from_tensor(value)), tag_of(value))
    if _is_image(value):  # one band of whole numbers is a mask
        is_mask = len(value.getbands()) == 1 and value.mode != "F"
        return np.asarray(value).astype("int64") if is_mask else _finite(_scaled_pixels(value))
    if isinstance(value, (np.ndarray, np.generic)):
        return _finite(plain_array(value))
    raise Unfit(
        f"has a target that holds the type {type(value).__name__}",
        "Build each target from tensors, arrays, numbers and text, in dictionaries, lists or tuples.",
    )


def _finite(values: Any) -> Any:
    if not np.isfinite(values).all():
        raise Unfit("has NaN or infinity in its target", "Remove or fill in such values.")
    return values


def _from_tensor(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    tensor = tensor.to_dense() if tensor.layout != torch.strided else tensor
    return plain_array((tensor.float() if tensor.is_floating_point() else tensor).numpy())


def _is_image(value: Any) -> bool:
    return hasattr(value, "getbands")  # PIL need not be installed


def _scaled_pixels(image: Any) -> Any:
    """Return a PIL image as torchvision's ToTensor does: channels first, from 0 to 1."""
    mode = {"P": "RGB", "1": "L"}.get(image.mode)
    pixels = np.atleast_3d(np.asarray(image.convert(mode) if mode else image))
    return pixels.transpose(2, 0, 1).astype("float32") / np.float32(WHITE.get(pixels.dtype.name, 1))
