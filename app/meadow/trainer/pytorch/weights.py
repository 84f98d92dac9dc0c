"""A module's parameters and buffers as one flat array, in the order of its state dictionary.

A parameter that requires a gradient is trainable, and any other is frozen. A buffer is a statistic, unless it is
known to be constant or float32 cannot carry it. Tied weights appear once, under their first name.
"""

import zlib
from typing import Any, Dict, Iterator, List, Optional, Sequence, Tuple

import numpy as np
import torch

from meadow.trainer.errors import Refusal
from meadow.trainer.manifest import WIRE_TYPE, ListedWeights
from meadow.trainer.pytorch.network import Network, as_array, is_batch_norm

LARGEST_EXACT = 2**24  # of the whole numbers in float32
MOST_COUNTERS = 4096  # a larger buffer of integers is a table of indices or a mask


class Slot:
    """Where a module keeps a tensor. A module may put a new tensor there, as `self.count = self.count + 1` does."""

    def __init__(self, name: str, owner: Any, key: str, is_buffer: bool) -> None:
        self.name, self.owner, self.is_buffer = name, owner, is_buffer
        self._holder, self._key = owner._buffers if is_buffer else owner._parameters, key
        self.is_saved = key not in owner._non_persistent_buffers_set

    @property
    def tensor(self) -> Any:
        return self._holder[self._key]

    def assign(self, array: Any) -> None:
        if not self.tensor.is_floating_point() and array.dtype.kind == "f":
            array = np.rint(array)  # the devices' mean of a counter
        values = torch.from_numpy(np.array(array, array.dtype.newbyteorder("="))).reshape(self.tensor.shape)
        if self.is_buffer and not self.tensor.is_contiguous():  # such as an expanded one, which cannot be written to
            self._holder[self._key] = values.to(self.tensor)
        else:
            self.tensor.detach().copy_(values)


class Weights(ListedWeights):
    def __init__(self, network: Network, manifest: Optional[List[Dict[str, Any]]] = None) -> None:
        """The server's `manifest` decides which tensors are statistics, since that can depend on their values."""
        slots = list(_slots(network.module))
        self._slots = [slot for slot in slots if slot.is_saved]
        self._unsaved = [(slot, as_array(slot.tensor).copy()) for slot in slots if not slot.is_saved]
        known = {entry["name"]: entry["kind"] for entry in manifest or () if entry["kind"] != "trainable"}
        network.train()  # to see which layers stay in eval mode
        self.manifest = [
            {"name": slot.name, "kind": _kind(slot, known.get(slot.name)), "shape": list(slot.tensor.shape)}
            for slot in self._slots
        ]
        network.eval()
        self._checksums: List[int] = []
        self._sort()

    def flat(self) -> bytes:
        self._require_as_listed()
        return b"".join(np.asarray(as_array(slot.tensor), WIRE_TYPE).tobytes() for slot in self._moving)

    def set_flat(self, flat: bytes) -> None:
        values, start = np.frombuffer(flat, WIRE_TYPE), 0
        for slot in self._moving:
            end = start + slot.tensor.numel()
            slot.assign(values[start:end])
            start = end
        self.reset_unsaved()

    def all(self) -> List[Any]:
        return [as_array(slot.tensor).copy() for slot in self._slots]

    def set_all(self, arrays: Sequence[Any]) -> None:
        """Set every tensor, frozen or not, from `arrays` in the manifest's order."""
        self.check_shapes(arrays)
        for slot, array in zip(self._slots, arrays):
            slot.assign(np.asarray(array))
        self._checksums = []
        self.reset_unsaved()

    def frozen(self) -> List[Any]:
        return [as_array(slot.tensor).copy() for slot in self._frozen]

    def set_frozen(self, arrays: Sequence[Any]) -> None:
        for slot, array in zip(self._frozen, arrays):
            slot.assign(array)
        self._checksums = []

    def check_matches(self, manifest: List[Dict[str, Any]]) -> None:
        hint = "Make build_model build the same layers, in the same order, on every machine and PyTorch version."
        for field in ("shape", "kind", "name"):
            self._check(field, [entry[field] for entry in manifest], "the server's model", hint)

    def reset_unsaved(self) -> None:
        """Restore the non-persistent buffers, so that a round does not depend on earlier ones."""
        for slot, array in self._unsaved:
            if slot.tensor is not None and tuple(slot.tensor.shape) == array.shape:
                slot.assign(array)

    def watch_frozen(self) -> None:
        """Take a checksum of each frozen tensor for `changed_frozen`, unless it has one since it was last set."""
        self._checksums = self._checksums or [_checksum(slot) for slot in self._frozen]

    def changed_frozen(self) -> List[str]:
        return [slot.name for slot, before in zip(self._frozen, self._checksums) if _checksum(slot) != before]

    def treat_as_statistics(self, names: Sequence[str]) -> None:
        for entry in self.manifest:
            if entry["name"] in names:
                entry["kind"] = "statistic"
        self._sort()

    def _sort(self) -> None:
        self._checksums = []
        kinds = [entry["kind"] for entry in self.manifest]
        self._moving = [slot for slot, kind in zip(self._slots, kinds) if kind != "frozen"]
        self._frozen = [slot for slot, kind in zip(self._slots, kinds) if kind == "frozen"]

    def _require_as_listed(self) -> None:
        for slot, entry in zip(self._slots, self.manifest):
            if slot.tensor is None or list(slot.tensor.shape) != entry["shape"]:
                hint = "Give it a fixed shape, or register it with persistent=False."
                raise Refusal(f"the shape of {slot.name} changes in training, so it cannot be averaged", hint)


def _checksum(slot: Slot) -> int:
    return zlib.crc32(np.ascontiguousarray(as_array(slot.tensor)).data)


def _slots(module: Any) -> Iterator[Slot]:
    seen = set()
    every = [slot for prefix, owner in module.named_modules() for slot in _own_slots(prefix, owner)]
    for slot in sorted(every, key=lambda slot: not slot.is_saved):
        if id(slot.tensor) not in seen:
            seen.add(id(slot.tensor))
            if slot.tensor.is_complex() or slot.tensor.is_quantized or slot.tensor.layout != torch.strided:
                if not slot.is_saved:
                    continue
                hint = "Keep it as a dense tensor of real numbers, and convert it in forward."
                raise Refusal(f"{slot.name} is a complex, quantized or sparse tensor, which cannot be averaged", hint)
            yield slot


def _own_slots(prefix: str, owner: Any) -> Iterator[Slot]:
    holders: Tuple[Tuple[Any, bool], ...] = ((owner._parameters, False), (owner._buffers, True))
    for holder, is_buffer in holders:
        for key, tensor in holder.items():
            if tensor is not None:
                yield Slot(f"{prefix}.{key}" if prefix else key, owner, key, is_buffer)


def _kind(slot: Slot, known: Optional[str]) -> str:
    if not slot.is_buffer and slot.tensor.requires_grad:
        return "trainable"
    if known:
        return known
    if not slot.is_buffer or (is_batch_norm(slot.owner) and not slot.owner.training):
        return "frozen"
    values = as_array(slot.tensor)
    if slot.tensor.is_floating_point():
        return "statistic" if np.isfinite(values).all() else "frozen"  # an attention mask holds -inf
    is_exact = is_batch_norm(slot.owner) or bool((np.abs(values.astype("float64")) < LARGEST_EXACT).all())
    return "statistic" if is_exact and values.size <= MOST_COUNTERS else "frozen"
