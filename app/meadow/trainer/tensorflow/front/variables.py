"""Finds the model's weight behind a variable's handle, which is how a graph refers to it."""

from typing import Any, Dict, Optional, Sequence

from meadow.trainer.front.base import digest
from meadow.trainer.tensorflow.weights import Tensor


class Variables:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = tensors
        self._by_handle = {id(copy.handle): tensor for tensor in tensors for copy in _copies(tensor)}
        self._hashes: Dict[int, bytes] = {}

    def hide_frozen_from_tapes(self) -> None:
        """Under a tape that watches them, a loop or a tf.function is traced otherwise than in evaluation."""
        for copy in (each for tensor in self._tensors if tensor.kind == "frozen" for each in _copies(tensor)):
            getattr(copy, "_variable", copy)._trainable = False  # Keras 2 wraps it under mixed precision

    def of(self, handle: Any) -> Optional[Tensor]:
        return self._by_handle.get(id(handle))

    def hash(self, tensor: Tensor) -> bytes:
        if id(tensor) not in self._hashes:
            self._hashes[id(tensor)] = digest(tensor.variable.numpy())
        return self._hashes[id(tensor)]


def _copies(tensor: Tensor) -> Sequence[Any]:
    """Return TensorFlow's variable on each GPU. Keras 3 wraps them."""
    variable = getattr(tensor.variable, "_value", tensor.variable)
    return list(getattr(variable, "values", [variable]))
