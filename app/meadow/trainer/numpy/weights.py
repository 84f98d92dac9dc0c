"""The head's weights: one flat array as it travels, with a view of it for each tensor."""

from typing import Any, Dict, List, Sequence

import numpy as np

from meadow.trainer.errors import Refusal
from meadow.trainer.manifest import WIRE_TYPE, ListedWeights

Tensors = Dict[int, Any]  # by their index in the manifest


class Weights(ListedWeights):
    def __init__(self, manifest: List[Dict[str, Any]]) -> None:
        self.manifest = manifest
        shapes = {at: entry["shape"] for at, entry in enumerate(manifest) if entry["kind"] != "frozen"}
        self._flat = np.zeros(sum(int(np.prod(shape)) for shape in shapes.values()), "float32")
        self.tensors = split(self._flat, shapes)
        self.trainable = {at: each for at, each in self.tensors.items() if manifest[at]["kind"] == "trainable"}

    def flat(self) -> bytes:
        return self._flat.astype(WIRE_TYPE, copy=False).tobytes()

    def set_flat(self, flat: bytes) -> None:
        values = np.frombuffer(flat, WIRE_TYPE)
        if len(values) != len(self._flat):
            problem = f"the model has {len(self._flat)} weights, but {len(values)} came"
            raise Refusal(problem, "Start from weights of the same model.")
        self._flat[:] = values

    def frozen(self) -> List[Any]:
        """Return nothing: the frozen tensors are in the front's file and in the description."""
        return []

    def set_frozen(self, arrays: Sequence[Any]) -> None:
        """Do nothing, as for `frozen`."""

    def check_matches(self, manifest: List[Dict[str, Any]]) -> None:
        for field in ("shape", "kind"):
            self._check(field, [entry[field] for entry in manifest], "the server's model", "Start the run again.")


def split(flat: Any, shapes: Dict[int, Sequence[int]]) -> Tensors:
    """Return views of the `flat` array, one after another, in these shapes."""
    ends = np.cumsum([int(np.prod(shape)) for shape in shapes.values()])
    return {at: part.reshape(shape) for (at, shape), part in zip(shapes.items(), np.split(flat, ends[:-1]))}
