"""Gives stored targets of varying length back to the user's code, each in the structure that the Dataset gave it."""

import importlib
from functools import partial
from typing import Any, List

import torch

from meadow.trainer.packed_targets import Tag, unpack

# torchvision's transforms move boxes and masks with their image only if they have these classes.
TV_TENSORS = "torchvision.tv_tensors"


def unpack_targets(rows: Any, device: Any = "cpu") -> List[Any]:
    """Return a list with each example's target, whose arrays are tensors on `device`."""
    return [unpack(row.tobytes(), partial(_as_tensor, device)) for row in rows]


def tag_of(tensor: Any) -> Tag:
    """Return the class and attributes of one of torchvision's tensors, or None for any other."""
    if not type(tensor).__module__.startswith(TV_TENSORS):
        return None
    attributes = {name: getattr(value, "name", value) for name, value in vars(tensor).items()}
    return {"class": type(tensor).__name__, "attributes": attributes}


def _as_tensor(device: Any, array: Any, tag: Tag) -> Any:
    tensor = torch.from_numpy(array).to(device)
    if not tag:
        return tensor
    attributes = {name: tuple(each) if isinstance(each, list) else each for name, each in tag["attributes"].items()}
    return getattr(importlib.import_module(TV_TENSORS), tag["class"])(tensor, **attributes)
