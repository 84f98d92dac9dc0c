"""Compares a model's tensors with another list of them, whatever the framework."""

from typing import Any, List, Sequence

from meadow.trainer.backend import BaseWeights
from meadow.trainer.errors import Refusal

WIRE_TYPE = "<f4"


class ListedWeights(BaseWeights):
    def check_shapes(self, arrays: Sequence[Any]) -> None:
        """Raise Refusal unless `arrays` has the shape of each tensor in the manifest."""
        shapes = [list(array.shape) for array in arrays]
        self._check("shape", shapes, "the starting weights", "Start from weights of the same model.")

    def _check(self, field: str, theirs: List[Any], source: str, hint: str) -> None:
        for entry, other in zip(self.manifest, theirs):
            if entry[field] != other:
                raise Refusal(f"the {field} of {entry['name']} is {entry[field]}, but {other} in {source}", hint)
        if len(theirs) != len(self.manifest):
            raise Refusal(f"the model has {len(self.manifest)} tensors, but there are {len(theirs)} in {source}", hint)
