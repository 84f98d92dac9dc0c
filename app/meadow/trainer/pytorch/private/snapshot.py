"""Records what a forward pass could change, so that one example cannot affect the next or reach the weights."""

import random
from collections import deque
from typing import Any, Dict, Iterable, List, NamedTuple

import numpy as np
import torch

ADVANCING = (list, deque, random.Random, np.random.RandomState, np.random.Generator, torch.Generator)


class Holder(NamedTuple):
    """One of the dictionaries in which a module or task.py keeps its values."""

    values: Dict[str, Any]
    prefix: str  # of a value's name
    owner: str  # the module's class, or the file
    kind: str  # parameter, buffer, attribute or variable

    def describe(self, key: str) -> str:
        return f"the {self.kind} {self.prefix}{key} ({self.owner})"


def holders_of(model: Any) -> List[Holder]:
    return [
        Holder(values, f"{name}." if name else "", type(module).__name__, kind)
        for name, module in model.named_modules()
        for values, kind in (
            (module._parameters, "parameter"),
            (module._buffers, "buffer"),
            (vars(module), "attribute"),
        )
    ]


class Snapshot:
    def __init__(self, holders: List[Holder]) -> None:
        self._entries = [(holder, dict(holder.values.items())) for holder in holders]
        self._tensors = {  # a top-level variable may hold a whole data set, which is too large to copy
            id(each): (each, each.data, each.data.clone())
            for holder, entries in self._entries
            for each in entries.values()
            if holder.kind != "variable" and _is_writable(each)
        }
        values = (each for _, entries in self._entries for each in _unpacked(entries.values()))
        self._positions = {id(each): _position(each) for each in values if isinstance(each, ADVANCING)}

    def restore(self) -> None:
        """Put back every value, and the contents of the module's tensors."""
        for holder, entries in self._entries:
            if isinstance(holder.values, dict):  # a scripted module's are not
                if len(holder.values) != len(entries):
                    holder.values.clear()
                holder.values.update(entries)
        for tensor, storage, contents in self._tensors.values():
            tensor.data = storage.copy_(contents)

    def changed(self, *kinds: str) -> List[str]:
        """Describe each value of these kinds that differs now."""
        return [
            holder.describe(key)
            for holder, entries in self._entries
            for key, now in holder.values.items()
            if holder.kind in kinds and self._differs(entries.get(key), now)
        ]

    def _differs(self, old: Any, new: Any) -> bool:
        if torch.is_tensor(new):
            if not torch.is_tensor(old):
                return True
            old = self._tensors[id(old)][2] if id(old) in self._tensors else old
            return old is not new and not _are_equal(old, new.detach())
        if isinstance(new, ADVANCING):
            return _position(new) != self._positions.get(id(old))
        if isinstance(new, tuple) and isinstance(old, tuple):
            return len(old) != len(new) or any(map(self._differs, old, new))
        return isinstance(new, (int, float)) and repr(old) != repr(new)


def _unpacked(values: Iterable[Any]) -> List[Any]:
    """Return the values, with a tuple's own in its place."""
    return [each for value in values for each in (_unpacked(value) if isinstance(value, tuple) else [value])]


def _position(value: Any) -> object:
    """Return a list's length, or the state of a generator of random numbers."""
    if isinstance(value, (list, deque)):
        return len(value)
    if isinstance(value, random.Random):
        return None if isinstance(value, random.SystemRandom) else value.getstate()
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
    return repr(value.bit_generator.state if isinstance(value, np.random.Generator) else value.get_state())


def _is_writable(value: Any) -> bool:
    """Whether this is a dense tensor that is not expanded."""
    if not torch.is_tensor(value) or value.layout != torch.strided:
        return False
    return value.is_contiguous() or 0 not in value.stride()


def _are_equal(old: Any, new: Any) -> bool:
    return old.shape == new.shape and bool(((old == new) | ((old != old) & (new != new))).all())
