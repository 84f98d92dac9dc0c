"""Turns stored, raw examples into what the model takes, one batch at a time."""

from typing import Any, Dict, Iterator, Optional, Tuple

import numpy as np


class Examples:
    """Some rows of a pair of memory-mapped arrays."""

    def __init__(self, files: Dict[str, str]) -> None:
        self.x = np.load(files["x"], mmap_mode="r")
        self.y = np.load(files["y"], mmap_mode="r")
        self.rows = np.load(files["rows"])


class Encoder:
    def __init__(self, schema: Dict[str, Any], labels: str, output_shape: Tuple[int, ...]) -> None:
        self._schema = schema
        self._labels = labels
        self._output_shape = output_shape
        self._classes = np.array(schema["classes"])

    def batches(self, examples: Examples, rows: Any, size: int, limit: Optional[int] = None) -> Iterator[Any]:
        for start in range(0, len(rows), size)[:limit]:
            chosen = rows[start : start + size]
            yield self._inputs(examples.x[chosen]), self._targets(examples.y[chosen])

    def blank_batch(self) -> Tuple[Any, Any]:
        """Two examples of the right shapes and types."""
        if self._labels == "values":
            targets = self._values(np.zeros((2, *self._schema["output_shape"])))
        else:
            targets = self._from_indices(np.zeros(2, int))
        return blank_inputs(self._schema), targets

    def _inputs(self, stored: Any) -> Any:
        inputs = np.asarray(stored, "float32").reshape((len(stored), *self._schema["input_shape"]))
        return inputs / np.float32(self._schema["divide_by"])

    def _targets(self, stored: Any) -> Any:
        if self._labels == "values":
            return self._values(stored)
        if stored.size > len(stored):
            return self._from_indices(stored.argmax(-1))
        labels = np.char.decode(stored, "utf-8") if stored.dtype.kind == "S" else stored
        return self._from_indices(np.searchsorted(self._classes, labels.reshape(-1)))

    def _values(self, stored: Any) -> Any:
        same_size = np.prod(self._output_shape) == np.prod(self._schema["output_shape"])
        shape = self._output_shape if same_size else self._schema["output_shape"]
        return np.asarray(stored, "float32").reshape((len(stored), *shape))

    def _from_indices(self, indices: Any) -> Any:
        if self._labels == "one_hot":
            return (indices[:, None] == np.arange(self._output_shape[-1])).astype("float32")
        if self._labels == "column":
            return indices.astype("float32").reshape((len(indices), *self._output_shape))
        return indices.astype("int32")


def blank_inputs(schema: Dict[str, Any]) -> Any:
    return np.zeros((2, *schema["input_shape"]), "float32")
