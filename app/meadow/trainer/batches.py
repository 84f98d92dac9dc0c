"""Turns stored, raw examples into what the model takes, one batch at a time."""

import copy
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from meadow.trainer.inputs import Inputs, Table, pixel_scale, text_as_numbers

if TYPE_CHECKING:
    from meadow.trainer.front.reader import FeatureReader

WHITE_MASK = [0, 255]  # as an image editor saves a mask
COUNTED_AT_ONCE = 4096  # examples


def is_yes_or_no(schema: Dict[str, Any]) -> bool:
    """Whether every target value is binary, as with several labels or a mask."""
    return schema.get("target_values") in ([0], [1], [0, 1], WHITE_MASK)


def is_one_of_several(schema: Dict[str, Any]) -> bool:
    """Whether this is the schema of one target among several, as `target_schemas` makes them."""
    return "name" in schema


def has_several_labels(schema: Dict[str, Any]) -> bool:
    """Whether the job is `target: labels` with a plain y, whose columns are the labels."""
    return bool(schema.get("reading", {}).get("target") == "labels" and not schema["classes"] and is_yes_or_no(schema))


class Examples:
    """Some rows of a pair of memory-mapped arrays."""

    cached: Optional["FeatureReader"] = None  # with one, a batch holds the front's `Features` in place of inputs

    def __init__(self, files: Dict[str, str], maps: Optional[Dict[str, Any]] = None) -> None:
        """Open the `files`. `maps` caches open arrays by path, so that a simulation's devices share them."""
        maps = {} if maps is None else maps
        for path in {files["x"], files["y"]} - set(maps):
            maps[path] = np.asarray(np.load(path, mmap_mode="r"))
        self._x, self.y = maps[files["x"]], maps[files["y"]]
        self._path, self.rows = Path(files["x"]), np.load(files["rows"])
        layout = json.loads(Path(files["index"]).read_bytes())["layout"] if "index" in files else {}
        self.columns: List[Dict[str, Any]] = layout.get("columns", [])
        self._window, self._horizon = layout.get("window"), layout.get("horizon") or 0
        # An example uses this many stored rows, ending with its own. A stored window counts those that it overlaps.
        self.span = self._window + self._horizon if self._window else layout.get("overlap", 1)

    def only(self, rows: Any) -> "Examples":
        """Return these examples with other `rows`."""
        some = copy.copy(self)
        some.rows = rows
        return some

    def through(self, cached: Optional["FeatureReader"]) -> "Examples":
        """Return these examples with another reader of features, or with none."""
        same = copy.copy(self)
        same.cached = cached
        return same

    def version(self) -> Any:
        """Return a value that changes when the inputs' file is written to."""
        try:
            return self._path.stat().st_ctime_ns
        except OSError:  # it was removed, and the mapping keeps its content
            return None

    def in_order_for(self, steps: Optional[int]) -> Any:
        """Return the rows to evaluate. With `steps`, shuffle them, so that data sorted by class gives a fair sample."""
        return self.rows if steps is None else np.random.RandomState(0).permutation(self.rows)

    def x(self, rows: Any) -> Any:
        return self._x[rows[:, None] + np.arange(1 - self.span, 1 - self._horizon) if self._window else rows]


class Arrangement(NamedTuple):
    """How a model returns its outputs, which is also how it takes its targets."""

    kind: Optional[type] = None  # dict, list or tuple, or None for one tensor
    keys: Sequence[Any] = ()  # the key or index of each target's output

    def unpack(self, outputs: Any) -> List[Any]:
        return [outputs[key] for key in self.keys] if self.kind else [outputs]

    def pack(self, ordered: Sequence[Any]) -> Any:
        if not self.kind:
            return ordered[0]
        by_key = dict(zip(self.keys, ordered))
        return by_key if self.kind is dict else self.kind(by_key[key] for key in sorted(by_key))


ONE_OUTPUT = Arrangement()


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
        arrangement: Arrangement = ONE_OUTPUT,
    ) -> None:
        self.labels = labels  # the form of the targets: see Objective.labels
        self.class_count = len(schema["classes"])
        self.parts: List[Encoder] = [self]  # an encoder for each target
        self.places = places  # how to read a target of several values: see Objective.places
        self.logits = logits  # whether the outputs are logits
        self.ignored: Optional[int] = None  # the class index of a pixel or step that has no label
        self.found: Dict[str, Any] = {}  # the schema's fields that only the built model can tell
        self._schema = schema
        self._inputs = inputs
        self._arrangement = arrangement
        self._output_shape = output_shape
        self._classes = np.array(schema["classes"])
        self._class_order = np.argsort(self._classes)
        is_choice = schema["classes"] or (
            places != "values" and (is_one_of_several(schema) or has_several_labels(schema))
        )
        self.outputs: Optional[str] = ("logits" if logits else "probabilities") if is_choice else None
        if labels == "column" and places == "class":
            self.outputs = "class"

    def ordered(self, outputs: Any) -> List[Any]:
        """Return the model's `outputs`, or a batch's targets, as a list in the order of the schema's `targets`.

        One output gives a list of one, even if it has a unit for each target. Symbolic tensors work too.
        """
        return self._arrangement.unpack(outputs)

    def by_target(self, outputs: Any) -> List[Any]:
        """Like `ordered`, but split an output that has a unit for each target into columns."""
        return self.ordered(outputs)

    def batches(self, examples: Examples, rows: Any, size: int, limit: Optional[int] = None) -> Iterator[Any]:
        batches = self.input_batches(examples, rows, size, limit)
        if self.labels != "input":
            yield from ((x, self._targets(stored)) for x, stored in batches)
        elif examples.cached:
            for (features, _), (x, _) in zip(batches, self.input_batches(examples.through(None), rows, size, limit)):
                yield features, self._input_as_target(x)
        else:
            yield from ((x, self._input_as_target(x)) for x, _ in batches)

    def input_batches(self, examples: Examples, rows: Any, size: int, limit: Optional[int] = None) -> Iterator[Any]:
        """Yield batches of inputs with their targets as stored, which may be classes that the model lacks."""
        table = Table(self._schema, examples.columns) if examples.columns else None
        pixels = pixel_scale(self._schema)

        def inputs_of(chosen: Any) -> Any:
            stored = examples.x(chosen)
            if table:
                stored = table.features(stored)
            elif stored.dtype.kind == "U":
                stored = text_as_numbers(stored, self._schema)
            return self._inputs.of(stored, pixels)

        for start in range(0, len(rows), size)[:limit]:
            chosen = rows[start : start + size]
            x = examples.cached.features(chosen, inputs_of) if examples.cached else inputs_of(chosen)
            yield x, examples.y[chosen]

    def blank_batch(self) -> Tuple[Any, Any]:
        """Return a batch of two blank examples, with the right shapes and types."""
        x = self._inputs.filled()
        return x, self._input_as_target(x) if self.labels == "input" else self._blank_targets()

    def class_indices(self, targets: Any) -> Any:
        """Return the class index of each target in a batch."""
        return targets.argmax(-1) if self.labels == "one_hot" else targets.reshape(-1).astype(int)

    def class_counts(self, examples: Examples) -> List[int]:
        """Return the number of examples in each class."""
        counts = np.zeros(self.class_count, int)
        for start in range(0, len(examples.rows), COUNTED_AT_ONCE):
            targets = self._labels(examples.y[examples.rows[start : start + COUNTED_AT_ONCE]])
            counts += np.bincount(self.class_indices(targets), minlength=self.class_count)
        return list(counts)

    def _input_as_target(self, x: Any) -> Any:
        (values,) = x.values() if isinstance(x, dict) else [x]
        return self._arrangement.pack([values.reshape((len(values), *self._output_shape))])

    def _blank_targets(self) -> Any:
        if self.labels == "values":
            return self._targets(np.zeros((2, *self._schema["output_shape"])))
        return self._arrangement.pack([self._from_indices(np.zeros(2, int))])

    def _targets(self, stored: Any) -> Any:
        return self._arrangement.pack([self._values(stored) if self.labels == "values" else self._labels(stored)])

    def _labels(self, stored: Any) -> Any:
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
        if self.labels == "one_hot":
            return (indices[:, None] == np.arange(self._output_shape[-1])).astype("float32")
        if self.labels == "column":
            return indices.astype("float32").reshape((len(indices), *self._output_shape))
        return indices.astype("int32")
