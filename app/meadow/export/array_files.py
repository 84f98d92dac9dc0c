"""Reads a model's inputs from files of arrays, which need hold no labels: NumPy, HDF5, IDX and LEAF JSON."""

import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from meadow.data.arrays import Array, rows_in_a_chunk
from meadow.data.dataset import Column, Layout
from meadow.data.decoding import Decoding
from meadow.data.readers import hdf5, idx, leaf, log_files, npz
from meadow.data.readers.folders import walk
from meadow.data.schema import Schema
from meadow.data.sources import HDF5
from meadow.errors import InputError
from meadow.export.rows import raw_features
from meadow.text import list_names
from meadow.trainer.inputs import Inputs, text_as_numbers

Stored = Iterator[tuple[list[str], Any]]  # where some examples are from, and their raw values

KINDS = ("idx", "npz", "hdf5", "leaf", "npy")  # in the order in which training prefers them
PARTS = ("x_train", "x_test")


def kind_of(file: Path) -> str | None:
    if name := idx.FILE_NAME.fullmatch(file.name):
        return "idx" if name["role"].lower() == "images" else None
    if (suffix := file.suffix.lower()) == ".json":
        return None if log_files.is_json_lines(file) else "leaf"
    return "hdf5" if suffix in HDF5 else {".npz": "npz", ".npy": "npy"}.get(suffix)


def array_files_in(folder: Path) -> list[Path]:
    """Return the folder's files of one kind, since a data set often has a description or a copy beside it."""
    files = list(walk(folder))
    runs, everything = {file.parent for file in files if file.name == "run.json"}, set(files)
    kinds = {
        file: kind_of(file)
        for file in files
        if not runs & {*file.parents} and not (file.suffix.lower() == ".gz" and file.with_suffix("") in everything)
    }
    best = next((kind for kind in KINDS if kind in kinds.values()), "")
    return [file for file, kind in kinds.items() if kind == best]


class ArrayFiles:
    """Reads arrays, and checks that they are what the model takes."""

    def __init__(self, schema: Schema, decoding: Decoding, missing: dict[str, list[str]]) -> None:
        """`missing` receives, by a table example's place, the columns that lack a value."""
        self._schema, self._decoding, self._missing = schema, decoding, missing
        self._forms = Inputs(schema.model_dump(), None).forms

    def read(self, file: Path) -> Stored:
        kind, shown = kind_of(file), self._decoding.shown(file)
        if self._schema.from_load_data and kind not in ("npy", "npz"):
            raise _needs_load_data(shown)
        if kind == "idx":
            yield from self.numbered(shown, idx.inputs_in(file, self._decoding))
        elif kind in ("hdf5", "leaf"):
            for places, x in hdf5.inputs_in(file, self._decoding) if kind == "hdf5" else leaf.inputs_in(file):
                yield from self._checked([f"{shown}:{place}" for place in places], self._shaped(shown, x))
        else:
            yield from self._numpy(file, shown)

    def numbered(self, source: str, x: Array | Mapping[str, Array]) -> Stored:
        """Yield the examples of `x`, each named by `source` and its index."""
        arrays = self._shaped(source, x)
        count = len(next(iter(arrays.values())))
        yield from self._checked([f"{source}[{index}]" for index in range(count)], arrays)

    def texts(self, texts: Mapping[str, str]) -> Stored:
        """Yield the end of each text, which is given by its place, as numbers."""
        kept, known = {}, set(self._schema.characters or "")
        for place, whole in texts.items():
            if unknown := set(text := whole[-self._schema.input_shape[0] :]) - known:
                self._decoding.leave_out(place, f"the model does not know the character {min(unknown)!r}")
            else:
                kept[place] = text
        if kept:
            yield list(kept), text_as_numbers(np.array(list(kept.values())), self._schema.model_dump())

    def _numpy(self, file: Path, shown: str) -> Stored:
        try:
            with file.open("rb") as stream:
                if isinstance(loaded := np.load(stream), np.ndarray):
                    yield from self.numbered(shown, loaded)
                    return
                names = {name.lower(): name for name in loaded}
                if self._schema.inputs and all(each.name in loaded for each in self._schema.inputs):
                    yield from self.numbered(shown, loaded)
                    return
                if not (parts := ["x"] if "x" in names else [part for part in PARTS if part in names]):
                    raise ValueError(f"it holds the arrays {list_names(list(loaded)) or '(none)'}")
                if self._schema.from_load_data and parts != ["x"]:
                    raise _needs_load_data(shown)
                for part in parts:
                    source, x = shown if part == "x" else f"{shown}:{names[part]}", loaded[names[part]]
                    if self._schema.columns and npz.LAYOUT in loaded:
                        x = self._features(source, x, Layout.model_validate_json(loaded[npz.LAYOUT]))
                    yield from self.numbered(source, x)
        except (ValueError, EOFError, BadZipFile, zlib.error) as error:
            raise self._unusable(shown, str(error)) from None

    def _features(self, source: str, x: Array, layout: Layout) -> Array:
        """Return the features of a table's share, whose columns and categories are in an order of its own."""
        theirs = {column.name.casefold(): column for column in layout.columns}
        empty = {name.casefold() for name in layout.empty_columns}
        for column in self._schema.columns:
            if (own := theirs.get(key := column.name.casefold())) is None and key not in empty:
                raise ValueError(f"it has no column {column.name!r}")
            if own and not _has_known_values(own, column):
                raise ValueError(f"its column {column.name!r} has values that the model was not trained on")
        names = [column.name for column in layout.columns]
        for index, gaps in enumerate(np.isnan(x).reshape(len(x), -1, len(names)).sum(axis=1)):
            if lacking := [*(names[at] for at in np.flatnonzero(gaps)), *layout.empty_columns]:
                self._missing[f"{source}[{index}]"] = lacking
        return raw_features(self._schema, layout.columns)(x)

    def _shaped(self, source: str, x: Array | Mapping[str, Array]) -> dict[str | None, Array]:
        """Return a batch for each of the model's inputs."""
        if isinstance(x, np.ndarray) and x.dtype.kind == "U" and self._schema.characters is not None:
            return {None: x.reshape(-1)}
        names = (x.dtype.names or ()) if isinstance(x, np.ndarray) else tuple(x)
        if lacking := [each.name for each in self._schema.inputs if each.name not in names]:
            raise self._unusable(source, f"it has no array {lacking[0]!r}")
        named: Any = x
        arrays = {}
        for form in self._forms:
            array = named[form["name"]] if form["name"] else named
            if array.dtype.kind not in "biuf":
                raise self._unusable(source, "it does not hold plain numbers")
            if not _has_shape(array, form["shape"]):
                raise self._unusable(source, f"it has the shape {array.shape}")
            self._check_range(source, array, form)
            arrays[form["name"]] = array.reshape(-1, *form["shape"])
        if len({len(array) for array in arrays.values()}) > 1:
            raise self._unusable(source, "its arrays differ in length")
        return arrays

    def _check_range(self, source: str, array: Array, form: dict[str, Any]) -> None:
        """Catch values that are scaled already, and would be divided a second time."""
        if self._schema.sound and array.dtype.kind == "f":
            raise InputError(f"{source} holds fractions, not 16-bit samples", "Save it as int16, or name WAV files.")
        if form["divide_by"] > 1 and array.dtype.kind == "f" and 0 < np.abs(array).max(initial=0) <= 1:
            self._decoding.note(f"Warning: {source} has no value above 1, but should reach {form['divide_by']:g}")

    def _checked(self, places: list[str], arrays: dict[str | None, Array]) -> Stored:
        step = rows_in_a_chunk(4 * sum(int(np.prod(form["shape"])) for form in self._forms))
        for start in range(0, len(places), step):
            named, some = places[start : start + step], {k: v[start : start + step] for k, v in arrays.items()}
            if None in some and some[None].dtype.kind == "U":
                yield from self.texts(dict(zip(named, some[None].tolist(), strict=True)))
                continue
            for array in some.values():
                with np.errstate(over="ignore"):  # too large for the model's float32
                    is_finite = np.isfinite(array.astype(np.float32)).reshape(len(array), -1).all(axis=1)
                if not is_finite.all():
                    raise self._unusable(named[int(is_finite.argmin())], "it holds NaN or infinity")
            yield named, some.get(None, some)

    def _unusable(self, source: str, why: str) -> InputError:
        shapes = " and ".join(f"{form['name'] or 'x'} {tuple(form['shape'])}" for form in self._forms)
        return InputError(f"{source} cannot be used: {why}", f"Save arrays of examples of {shapes}.")


def _needs_load_data(source: str) -> InputError:
    """Return the error for a whole data set, whose values the user's code may have changed before training."""
    return InputError(f"{source} is a data set, which only load_data can prepare", "Save what load_data returns.")


def _has_known_values(theirs: Column, ours: Column) -> bool:
    if theirs.categories is None or ours.categories is None:
        return theirs.categories == ours.categories
    return set(theirs.categories) <= set(ours.categories)


def _has_shape(array: Array, shape: list[int]) -> bool:
    """Whether the array is one example or many of that `shape`, with or without axes of length 1."""
    wanted = [size for size in shape if size != 1]
    return any([size for size in found if size != 1] == wanted for found in (array.shape[1:], array.shape))
