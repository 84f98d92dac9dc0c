"""HDF5 files: named arrays, or TensorFlow Federated's `examples/CLIENT/ARRAY`."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from meadow.data import limits
from meadow.data.arrays import Array, as_one_array, rows_in_a_chunk
from meadow.data.decoding import Decoding, Files
from meadow.data.options import Reading
from meadow.data.readers.bad_files import BadFile, read_each, unopenable
from meadow.data.readers.file_users import users_of_files
from meadow.data.readers.folders import TEST, TRAIN, VALIDATION, is_named
from meadow.errors import InputError
from meadow.text import list_names

USUAL_INPUTS = ("x", "data", "inputs", "input", "images", "image", "pixels", "features", "lr", "snippets")
USUAL_TARGETS = ("y", "label", "labels", "targets", "target", "hr")
ANOMALY_LABELS = ("y", "label", "labels", "anomaly", "anomalies", "is_anomaly", "targets", "target")
SNIPPETS, SNIPPET_WINDOW = "snippets", 80  # TFF's Shakespeare has text alone, and the next character is the target


class Block(NamedTuple):
    """The input and target arrays of one part or one user."""

    part: str
    user: str | None
    inputs: dict[str, Any]
    target: Any | None  # a dictionary of arrays where there are several


def read(files: Files, decoding: Decoding) -> None:
    part_of = {file: part for part, found in files.items() for file in found}
    reader = _Reader(decoding, users_of_files(part_of, decoding))
    whole = {part: read_each(found, decoding, partial(reader.measure, part)) for part, found in files.items()}
    decoding.require_room(reader.size)
    for part, found in whole.items():
        read_each(found, decoding, partial(reader.copy, part))
    if (label := decoding.reading.label) and decoding.reading.target == "anomalies" and not reader.has_target:
        decoding.note(f"Warning: there is no array {label}, which training.label names, so no example has a label")


def inputs_in(file: Path, decoding: Decoding) -> Iterator[tuple[list[str], Array]]:
    """Yield chunks of inputs with their places in the file, such as `x_test[3]`. The file needs no targets."""
    reading, words = decoding.reading.changed(label=None, labels=()), ("", *TRAIN, *TEST, *VALIDATION)
    with _open(file) as root:
        for group in (_clients(root) or {"": root}).values():
            blocks = [block for word in words if (block := _block(group, "", None, reading, word, False))]
            for block in blocks or [_refuse(group, file, reading)]:
                limits.require_at_most(_example_bytes(block), limits.EXAMPLE_BYTES, "bytes in an example", file)
                yield from _placed_inputs(block, _length(block, file), reading)


def _placed_inputs(block: Block, length: int, reading: Reading) -> Iterator[tuple[list[str], Array]]:
    name, is_text = next(iter(block.inputs.values())).name.strip("/"), list(block.inputs) == [SNIPPETS]
    step = 1 if is_text else rows_in_a_chunk(_example_bytes(block))
    for start in range(0, length, step):
        for x, _ in _examples(block, slice(start, start + step), reading):
            places = (
                f"[{start}][:{1 + at * reading.stride}]" if is_text else f"[{start + at}]" for at in range(len(x))
            )
            yield [name + place for place in places], x


class _Reader:
    """Reads HDF5 files. All are measured before any is copied, so that data over a limit is refused at once."""

    def __init__(self, decoding: Decoding, users: dict[Path, str] | None = None) -> None:
        self._decoding, self._users = decoding, users or {}
        self.has_target = False
        self._examples = self._done = self.size = 0

    def measure(self, part: str, file: Path) -> None:
        with _open(file) as root:
            for block in _blocks(root, part, file, self._decoding):
                self._examples += _length(block, file)
                self.size += _length(block, file) * _example_bytes(block)
                limits.require_at_most(self._examples, limits.EXAMPLES, "examples", self._decoding.path)
                limits.require_at_most(_example_bytes(block), limits.EXAMPLE_BYTES, "bytes in an example", file)
                self._decoding.on_progress(0)

    def copy(self, part: str, file: Path) -> None:
        for block, x, y in self._pieces(part, file):
            self._decoding.add(block.part, x, y, file, self._users.get(file, block.user))
            self.has_target |= block.target is not None

    def _pieces(self, part: str, file: Path) -> Iterator[tuple[Block, Array, Array]]:
        """Yield the file's examples in chunks. The caller stores them, so a failure to store is not a BadFile."""
        with _open(file) as root:
            for block in _blocks(root, part, file, self._decoding):
                length, step = _length(block, file), rows_in_a_chunk(_example_bytes(block))
                for start in range(0, length, step):
                    for x, y in _examples(block, slice(start, start + step), self._decoding.reading):
                        yield block, x, y
                    self._done += min(step, length - start)
                    self._decoding.on_progress(self._done / self._examples)


@contextmanager
def _open(file: Path) -> Iterator[Any]:
    try:
        with h5py.File(file, locking=False) as root:  # locks fail on read-only mounts
            yield root
    except (OSError, RuntimeError, KeyError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise unopenable(file, OSError(error.errno, os.strerror(error.errno))) from None
        hint = "If it was cut short, copy it again. If it has a compression of its own, save it with gzip or none."
        raise BadFile(file, f"is not a whole HDF5 file ({error})", hint) from None


def _clients(root: Any) -> Any | None:
    """Return the group of users, if the file is TensorFlow Federated's."""
    found = root.get("examples")
    is_tff = isinstance(found, h5py.Group) and all(isinstance(each, h5py.Group) for each in found.values())
    return found if is_tff else None


def _blocks(root: Any, part: str, file: Path, decoding: Decoding) -> Iterator[Block]:
    clients, reading = _clients(root), decoding.reading
    if clients is not None:
        for user, group in clients.items():
            yield _block(group, part or "_train", user, reading) or _refuse(group, file, reading)
        return

    def first(part: str, words: tuple[str, ...]) -> Block | None:
        return next(filter(None, (_block(root, part, None, reading, word) for word in words)), None)

    if part == "_test":
        blocks = [first(part, ("", *TEST, *VALIDATION)) or _refuse(root, file, reading)]
    else:
        blocks = [first("_train", (*TRAIN, "")) or _refuse(root, file, reading)]
        blocks += filter(None, [first("_test", (*TEST, *VALIDATION))])
    used = {array.name.strip("/") for block in blocks for array in _arrays(block)}
    if unused := [name for name in _array_names(root) if name not in used and is_named(name, TEST + VALIDATION)]:
        advice = "Name the parts alike, as in x_train and x_test"
        decoding.note(f"{decoding.shown(file)}: {list_names(unused)} were not read. {advice}")
    yield from blocks


def _block(
    group: Any, part: str, user: str | None, reading: Reading, word: str = "", needs_target: bool = True
) -> Block | None:
    """Find a group's inputs and target. `word` names a part: a subgroup, or a prefix or suffix of the arrays' names."""
    arrays = {name.lower(): group[name] for name in _array_names(group)}

    def find(name: str) -> Any:
        name = name.lower().strip("/")
        forms = [f"{word}/{name}", f"{name}_{word}", f"{word}_{name}"] if word else [name]
        return next((arrays[form] for form in forms if form in arrays), None)

    def first(names: tuple[str, ...]) -> str:
        return next((name for name in names if find(name) is not None), "")

    inputs = {name: find(name) for name in reading.inputs or [first(USUAL_INPUTS)]}
    if any(array is None for array in inputs.values()):
        return None
    if not needs_target:
        return Block(part, user, inputs, None)
    if reading.labels:
        targets = {name: find(name) for name in reading.labels}
        return None if any(array is None for array in targets.values()) else Block(part, user, inputs, targets)
    finds_anomalies = reading.target == "anomalies"
    target = find(reading.label or first(ANOMALY_LABELS if finds_anomalies else USUAL_TARGETS))
    if target is None and not finds_anomalies and list(inputs) != [SNIPPETS]:
        return None
    return Block(part, user, inputs, target)


def _refuse(group: Any, file: Path, reading: Reading) -> Block:
    wanted = ", ".join([*reading.inputs, *(reading.labels or filter(None, [reading.label]))])
    problem = f"Meadow does not find {wanted or 'its input and its target'} among them"
    raise BadFile(
        file,
        f"holds the arrays {', '.join(_array_names(group)[:30]) or '(none)'}, and {problem}",
        "Name the input in training.inputs, and the target in training.label.",
    )


def _array_names(group: Any) -> list[str]:
    names: list[str] = []
    group.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
    return names


def _arrays(block: Block) -> list[Any]:
    return [*block.inputs.values(), *_targets(block).values()]


def _targets(block: Block) -> dict[str, Any]:
    if isinstance(block.target, dict):
        return block.target
    return {} if block.target is None else {"y": block.target}


def _length(block: Block, file: Path) -> int:
    lengths = {array.name: len(array) if array.shape else 0 for array in _arrays(block)}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise BadFile(file, f"has arrays that differ in length: {counts}", "Make their first axis the examples.")
    return next(iter(lengths.values()))


def _example_bytes(block: Block) -> int:
    return sum(max(array.dtype.itemsize, 1) * math.prod((array.shape or ())[1:]) for array in _arrays(block))


def _examples(block: Block, rows: slice, reading: Reading) -> Iterator[tuple[Array, Array]]:
    if block.target is not None or list(block.inputs) != [SNIPPETS]:
        x = as_one_array({name: _load(array, rows) for name, array in block.inputs.items()})
        targets = {name: _load(array, rows) for name, array in _targets(block).items()}
        yield x, as_one_array(targets) if targets else np.full(len(x), np.nan)
        return
    window = reading.window or SNIPPET_WINDOW
    for text in block.inputs[SNIPPETS].asstr("utf-8")[rows]:
        if ends := range(1, len(text), reading.stride):
            yield (
                np.array([text[max(0, end - window) : end] for end in ends], f"U{window}"),
                np.array([text[end] for end in ends]),
            )


def _load(array: Any, rows: slice) -> Array:
    if h5py.check_string_dtype(array.dtype):
        return np.array(array.asstr("utf-8")[rows].tolist())
    if array.dtype.kind not in "biuf":
        hint = "Store plain numbers, with one shape for all examples, or define load_data(path) in your model file."
        raise InputError(f"{array.file.filename}: {array.name} holds records or arrays of several lengths", hint)
    return np.asarray(array[rows], array.dtype.str)
