"""Saves model.pt: the module's state dictionary, with every tensor on the CPU."""

import copy
import io
from pathlib import Path
from typing import Any, Dict

import torch

from meadow.trainer.errors import Refusal, is_out_of_memory


def save_state(module: Any, path: str) -> None:
    # Python's own write reports a full disk as such, and torch's writer does not.
    Path(path).write_bytes(serialised(module))


def serialised(module: Any) -> bytes:
    state = copy.copy(module.state_dict())  # keeps `_metadata`, the layers' versions
    copies: Dict[Any, Any] = {}  # so that tied weights stay one tensor
    for name, value in state.items():
        if torch.is_tensor(value) and value.device.type != "cpu":
            state[name] = copies.setdefault((value.data_ptr(), value.shape, value.stride()), value.cpu())
    stream = io.BytesIO()
    torch.save(state, stream)
    return stream.getvalue()


def read_back(module: Any) -> Any:
    """Return the state as a user will load it from model.pt. Raise Refusal if `weights_only` would reject it."""
    if int(torch.__version__.split(".")[0]) < 2:  # which cannot read a file safely, and is never on a server
        return module.state_dict()
    try:
        return torch.load(io.BytesIO(serialised(module)), weights_only=True)
    except Exception as error:  # from pickling or unpickling, with many types
        if is_out_of_memory(error):
            raise
        hint = "Let get_extra_state return only tensors, numbers, text, lists and dicts."
        raise Refusal("the state dictionary holds an object that weights_only=True cannot load", hint) from None
