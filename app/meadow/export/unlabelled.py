"""Reads a model's inputs from files that need hold no labels: images, CSV, lines of text or NumPy arrays."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from meadow.data.arrays import Array
from meadow.data.decoding import Decoding
from meadow.data.options import Reading
from meadow.data.readers import images, log_files
from meadow.data.readers.bad_files import BadFile
from meadow.data.readers.folders import walk
from meadow.data.readers.pixels import why_unreadable
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.export.rows import read_rows
from meadow.trainer.inputs import Inputs, text_as_numbers

AT_ONCE = 64  # examples

Stored = Iterator[tuple[list[str], Any]]  # where some examples are from, and their raw values


class Batch(NamedTuple):
    places: list[str]  # a file, or a file and a line
    arrays: list[Array]


def as_inputs(schema: Schema, stored: Any) -> list[Array]:
    """Return stored values as an export takes them: images are scaled, and a table's values stay raw."""
    arranged = Inputs(schema.model_dump(), None).of(stored)
    return list(arranged) if isinstance(arranged, tuple) else [arranged]


class Unlabelled:
    def __init__(self, schema: Schema, reading: Reading) -> None:
        self._schema = schema
        window = schema.input_shape[0] if schema.columns and len(schema.input_shape) > 1 else None
        self._decoding = _InPlace(Path(), Path(), reading.changed(window=window), lambda _: None)
        self.findings = self._decoding.findings
        self._image_shape = None if schema.inputs else _image_shape(schema)
        self._suffixes: tuple[str, ...] = ()
        if schema.columns:
            self._suffixes, self.takes = log_files.SUFFIXES, "CSV or JSON Lines files"
        elif schema.characters is not None:
            self._suffixes, self.takes = (".txt",), "text files with an example on each line"
        elif self._image_shape:
            self._suffixes, self.takes = images.SUFFIXES, "images"
        elif schema.inputs:
            self.takes = f"a .npz file with the arrays {' and '.join(each.name for each in schema.inputs)}"
        else:
            self.takes = f"a .npy file of examples of the shape {tuple(schema.input_shape)}"

    def files_in(self, path: Path) -> list[Path]:
        """Return the files at `path` whose names show that they hold the model's kind of input."""
        if self._schema.columns and path.suffix.lower() != ".npy":
            logs = log_files.find_logs(path, subfolders=True)
            return list(filter(log_files.is_surely_a_log, logs)) or logs
        if path.is_dir():
            return [file for file in walk(path) if file.suffix.lower() in self._suffixes]
        return [path] if path.suffix.lower() in (*self._suffixes, ".npy") else []

    def batches(self, files: Sequence[Path]) -> Iterator[Batch]:
        """Yield the files' examples, and list unreadable ones in `findings`. Raise InputError if none can be read."""
        arrays = [file for file in files if file.suffix.lower() in (".npy", ".npz")]
        others = [file for file in files if file.suffix.lower() not in (".npy", ".npz")]
        found = False
        for source in (self._read(others), *map(self._arrays, arrays)):
            for places, stored in source:
                found = True
                yield Batch(places, as_inputs(self._schema, stored))
        if not found:
            listing = "".join(f"\n{line}" for line in self.findings.shortened(5).lines())
            fix = "Mend what is listed, or name other files. " if listing else ""
            raise InputError(f"no example could be read{listing}", f"{fix}This model takes {self.takes}.")

    def _read(self, files: list[Path]) -> Stored:
        if self._image_shape:
            yield from self._images(files, self._image_shape)
            return
        for file in files:
            if not self._suffixes or file.suffix.lower() in images.SUFFIXES:
                raise InputError(f"{file} is not what this model takes", f"Give it {self.takes}.")
            try:
                yield from read_rows(file, self._schema, self._decoding) if self._schema.columns else self._texts(file)
            except BadFile as error:
                if len(files) == 1:
                    raise
                self._decoding.leave_out(self._decoding.shown(file), error.reason)

    def _images(self, files: list[Path], shape: images.Shape) -> Stored:
        for start in range(0, len(files), AT_ONCE):
            decoded = []
            for file in files[start : start + AT_ONCE]:
                try:
                    with warnings.catch_warnings(action="ignore"):
                        pixels = images.decode_image(file, shape, self._schema.sixteen_bit_images)
                    decoded.append((self._decoding.shown(file), pixels))
                except Exception as error:  # Pillow's decoders raise many kinds
                    self._decoding.leave_out(self._decoding.shown(file), why_unreadable(file, error))
            if decoded:
                yield [place for place, _ in decoded], np.array([pixels for _, pixels in decoded])

    def _texts(self, file: Path) -> Stored:
        try:
            lines = file.read_text("utf-8-sig").split("\n")
        except UnicodeDecodeError:
            raise InputError(f"{file} is not UTF-8 text", "Save it again as UTF-8.") from None
        texts = {}
        for number, line in enumerate(lines, 1):
            place, text = f"{self._decoding.shown(file)}:{number}", line[-self._schema.input_shape[0] :]
            if unknown := set(text) - set(self._schema.characters or ""):
                self._decoding.leave_out(place, f"the model does not know the character {min(unknown)!r}")
            elif text:
                texts[place] = text
        if texts:
            yield list(texts), text_as_numbers(np.array(list(texts.values())), self._schema.model_dump())

    def _arrays(self, file: Path) -> Stored:
        forms = Inputs(self._schema.model_dump(), None).forms
        try:
            with file.open("rb") as stream:
                loaded = np.load(stream)
                named = {"x": loaded} if isinstance(loaded, np.ndarray) else loaded
                arrays = {form["name"]: _examples_in(named[form["name"] or "x"], form["shape"]) for form in forms}
            if len(counts := {len(array) for array in arrays.values()}) > 1:
                raise ValueError("its arrays differ in length")
        except (ValueError, KeyError, EOFError, BadZipFile) as error:
            shapes = " and ".join(f"{form['name'] or 'x'} {tuple(form['shape'])}" for form in forms)
            raise InputError(f"{file} cannot be used: {error}", f"Save arrays of examples of {shapes}.") from None
        places = [f"{self._decoding.shown(file)}[{index}]" for index in range(counts.pop())]
        for start in range(0, len(places), AT_ONCE):
            some = {name: array[start : start + AT_ONCE] for name, array in arrays.items()}
            yield places[start : start + AT_ONCE], some.get(None, some)


class _InPlace(Decoding):
    """A decoding that writes nothing, and names files as the user named them."""

    def shown(self, file: Path) -> str:
        return str(file).encode(errors="replace").decode()


def _image_shape(schema: Schema) -> images.Shape | None:
    if not schema.holds_images or len(schema.input_shape) not in (2, 3):
        return None
    height, width, channels = [*schema.input_shape, 1][:3]
    return (height, width, channels) if channels in (1, 3, 4) else None


def _examples_in(array: Array, shape: list[int]) -> Array:
    """Return a batch of that `shape`, from an array of one example or many, with or without axes of length 1."""
    wanted = [size for size in shape if size != 1]
    if not any([size for size in found if size != 1] == wanted for found in (array.shape[1:], array.shape)):
        raise ValueError(f"it has the shape {array.shape}")
    if not np.isfinite(values := array.astype(np.float32)).all():
        raise ValueError("it holds NaN or infinity")
    return values.reshape(-1, *shape)
