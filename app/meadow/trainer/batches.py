"""Turns stored, raw examples into what the model takes, one batch at a time."""

import copy
import json
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Tuple

import numpy as np

from meadow.trainer.inputs import Inputs, Table, pixel_scale, text_as_numbers

WHITE_MASK = [0, 255]  # as an image editor saves a mask


def is_yes_or_no(schema: Dict[str, Any]) -> bool:
    """Whether every target value is binary, as with several labels or a mask."""
    return schema.get("target_values") in ([0], [1], [0, 1], WHITE_MASK)


class Examples:
    """Some rows of a pair of memory-mapped arrays."""

    def __init__(self, files: Dict[str, str], maps: Optional[Dict[str, Any]] = None) -> None:
        """Open the `files`. `maps` caches open arrays by path, so that a simulation's devices share them."""
        maps = {} if maps is None else maps
        for path in {files["x"], files["y"]} - set(maps):
            maps[path] = np.asarray(np.load(path, mmap_mode="r"))
        self._x, self.y = maps[files["x"]], maps[files["y"]]
        self.rows = np.load(files["rows"])
        layout = json.loads(Path(files["index"]).read_bytes())["layout"] if "index" in files else {}
        self.columns: List[Dict[str, Any]] = layout.get("columns", [])
        self._window, self._horizon = layout.get("window"), layout.get("horizon") or 0
        self.span = (self._window or 1) + self._horizon  # an example uses this many stored rows, ending with its own

    def only(self, rows: Any) -> "Examples":
        """Return these examples with other `rows`."""
        some = copy.copy(self)
        some.rows = rows
        return some

    def in_order_for(self, steps: Optional[int]) -> Any:
        """Return the rows to evaluate. With `steps`, shuffle them, so that data sorted by class gives a fair sample."""
        return self.rows if steps is None else np.random.RandomState(0).permutation(self.rows)

    def x(self, rows: Any) -> Any:
        return self._x[rows[:, None] + np.arange(1 - self.span, 1 - self._horizon) if self._window else rows]


class Encoder:
    """Converts stored examples to batches, with the targets in the form that the model's loss takes."""

    def __init__(
        self,
        schema: Dict[str, Any],
        inputs: Inputs,
        labels: str,
        output_shape: Tuple[int, ...],
        logits: bool = False,
        places: str = "values",
    ) -> None:
        self.places = places  # how to read a target of several values: see Objective.places
        self.logits = logits  # whether the outputs are logits
        self.found: Dict[str, Any] = {}  # the schema's fields that only the built model can tell
        self._schema = schema
        self._inputs = inputs
        self._labels = labels
        self._output_shape = output_shape
        self._classes = np.array(schema["classes"])
        self._class_order = np.argsort(self._classes)
        self.outputs: Optional[str] = ("logits" if logits else "probabilities") if schema["classes"] else None
        if labels == "column" and places == "class":
            self.outputs = "class"

    def batches(self, examples: Examples, rows: Any, size: int, limit: Optional[int] = None) -> Iterator[Any]:
        table = Table(self._schema, examples.columns) if examples.columns else None
        pixels = pixel_scale(self._schema)
        for start in range(0, len(rows), size)[:limit]:
            chosen = rows[start : start + size]
            stored = examples.x(chosen)
            if table:
                stored = table.features(stored)
            elif stored.dtype.kind == "U":
                stored = text_as_numbers(stored, self._schema)
            yield self._inputs.of(stored, pixels), self._targets(examples.y[chosen])

    def blank_batch(self) -> Tuple[Any, Any]:
        """Return a batch of two blank examples, with the right shapes and types."""
        if self._labels == "values":
            targets = self._values(np.zeros((2, *self._schema["output_shape"])))
        else:
            targets = self._from_indices(np.zeros(2, int))
        return self._inputs.filled(), targets

    def class_indices(self, targets: Any) -> Any:
        """Return the class index of each target in a batch."""
        return targets.argmax(-1) if self._labels == "one_hot" else targets.reshape(-1).astype(int)

    def _targets(self, stored: Any) -> Any:
        if self._labels == "values":
            return self._values(stored)
        if stored.size > len(stored):
            return self._from_indices(stored.argmax(-1))
        labels = np.char.decode(stored, "utf-8") if stored.dtype.kind == "S" else stored
        places = np.searchsorted(self._classes, labels.reshape(-1), sorter=self._class_order)
        return self._from_indices(self._class_order[places])

    def _values(self, stored: Any) -> Any:
        same_size = np.prod(self._output_shape) == np.prod(self._schema["output_shape"])
        shape = self._output_shape if same_size else self._schema["output_shape"]
        white = 255 if self.places != "values" and self._schema.get("target_values") == WHITE_MASK else 1
        return np.asarray(stored, "float32").reshape((len(stored), *shape)) / np.float32(white)

    def _from_indices(self, indices: Any) -> Any:
        if self._labels == "one_hot":
            return (indices[:, None] == np.arange(self._output_shape[-1])).astype("float32")
        if self._labels == "column":
            return indices.astype("float32").reshape((len(indices), *self._output_shape))
        return indices.astype("int32")
