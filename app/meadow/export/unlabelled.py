"""Reads a model's inputs from any files that training reads. They need hold no labels."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from meadow.data.arrays import Array, mapped
from meadow.data.decoding import Decoding
from meadow.data.options import Reading
from meadow.data.prepare import UserLoader
from meadow.data.readers import clips, images, log_files, sound
from meadow.data.readers.bad_files import BadFile
from meadow.data.readers.folders import walk
from meadow.data.readers.pixels import why_unreadable
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.export.array_files import PARTS, ArrayFiles, Stored, array_files_in, kind_of
from meadow.export.rows import read_rows
from meadow.trainer.inputs import Inputs

AT_ONCE = 64  # examples
CLIP_REMARKS: dict[clips.Remark, str] = {
    "long": "are longer than a clip, and only the loudest part of each was used",
    "damaged": "are cut short or damaged, and were read as far as they go",
    "silent": "are silent",
    "lost": "are too faint for 16 bits, and so are silent",
}


class Batch(NamedTuple):
    places: list[str]  # a file, with a line or an index if it holds several examples
    arrays: list[Array]


def as_inputs(schema: Schema, stored: Any) -> list[Array]:
    """Return stored values as an export takes them: images and sound are scaled, and a table's values stay raw."""
    arranged = Inputs(schema.model_dump(), None).of(stored)
    return list(arranged) if isinstance(arranged, tuple) else [arranged]


class Unlabelled:
    def __init__(self, schema: Schema, reading: Reading) -> None:
        self._schema = schema
        if schema.columns:
            reading = reading.changed(window=schema.input_shape[0] if len(schema.input_shape) > 1 else None)
        if schema.inputs and not reading.inputs:  # an HDF5 file's arrays
            reading = reading.changed(inputs=[each.name for each in schema.inputs])
        self._decoding = _InPlace(Path(), Path(), reading, lambda _: None)
        self.findings = self._decoding.findings
        self.missing: dict[str, list[str]] = {}  # by a table example's place, the columns whose value was filled
        self._arrays = ArrayFiles(schema, self._decoding, self.missing)
        self._image_shape = None if schema.inputs else _image_shape(schema)
        self._suffixes: tuple[str, ...] = ()
        if schema.columns:
            self._suffixes, self.takes = log_files.SUFFIXES, "CSV or JSON Lines files"
        elif schema.characters is not None:
            self._suffixes, self.takes = (".txt",), "text files with an example on each line"
        elif schema.sound:
            self._suffixes, self.takes = sound.SUFFIXES, "sound files, such as WAV"
        elif self._image_shape:
            self._suffixes, self.takes = images.SUFFIXES, "images"
        elif schema.inputs:
            self.takes = f"a .npz file with the arrays {' and '.join(each.name for each in schema.inputs)}"
        else:
            kinds = ".npy" if schema.from_load_data else ".npy, NPZ, HDF5, IDX or LEAF"
            self.takes = f"a {kinds} file of examples of the shape {tuple(schema.input_shape)}"

    def files_in(self, path: Path) -> list[Path]:
        """Return the files at `path` whose names show that they hold the model's kind of input."""
        if self._schema.columns and path.suffix.lower() != ".npy":
            logs = log_files.find_logs(path, subfolders=True)
            return list(filter(log_files.is_surely_a_log, logs)) or logs
        if path.is_dir():
            files = list(walk(path))
            named = [file for file in files if file.suffix.lower() in self._suffixes]
            if self._image_shape and not array_files_in(path):  # as in training, an image may lack a suffix
                return [file for file in files if file.suffix.lower() in (*self._suffixes, "")]
            return named
        return [path] if path.suffix.lower() in (*self._suffixes, ".npy") else []

    def all_files_in(self, folder: Path) -> list[Path]:
        """Return what `files_in` does, or else the folder's files of arrays."""
        files, arrays = self.files_in(folder), array_files_in(folder)
        is_data_set = any(kind_of(file) != "npy" for file in arrays)
        if is_data_set and not any(map(log_files.is_surely_a_log, files)):  # a README.txt is not the data
            files, arrays = arrays, files
        if files and arrays:
            skipped = self._decoding.shown(arrays[0]) + f" and {len(arrays) - 1:,} more" * (len(arrays) > 1)
            self._decoding.note(
                f"{skipped}: not read, since the folder holds another kind of data. Name them to be read"
            )
        return files or arrays

    def batches(self, files: Sequence[Path]) -> Iterator[Batch]:
        """Yield the files' examples, and list unreadable ones in `findings`. Raise InputError if none can be read."""
        arrays = [file for file in files if self._holds_arrays(file)]
        others = [file for file in files if not self._holds_arrays(file)]
        with TemporaryDirectory(prefix="meadow-predict-") as scratch:
            self._decoding.out = Path(scratch)
            yield from self._batches(self._read(others), self._each(arrays, self._arrays.read))

    def loaded(self, path: Path, loader: UserLoader) -> Iterator[Batch]:
        """Yield the examples that the user's `load_data` returns for `path`, each named by its array and index."""
        with TemporaryDirectory(prefix="meadow-predict-") as scratch:
            loader.decode(path.absolute(), Path(scratch))
            files = [file for name in ("x", *PARTS) if (file := Path(scratch, f"{name}.npy")).exists()]
            shown = self._decoding.shown(path)
            names = {file: shown if file.stem == "x" else f"{shown}:{file.stem}" for file in files}
            yield from self._batches(*(self._arrays.numbered(name, mapped(file)) for file, name in names.items()))

    def _batches(self, *sources: Stored) -> Iterator[Batch]:
        found = False
        for source in sources:
            for places, stored in source:
                found = True
                yield Batch(places, as_inputs(self._schema, stored))
        if not found:
            listing = "".join(f"\n{line}" for line in self.findings.shortened(5).lines())
            fix = "Mend what is listed, or name other files. " if listing else ""
            raise InputError(f"no example could be read{listing}", f"{fix}This model takes {self.takes}.")

    def _holds_arrays(self, file: Path) -> bool:
        return kind_of(file) in ("npy", "npz") if self._schema.columns else kind_of(file) is not None

    def _read(self, files: list[Path]) -> Stored:
        if self._image_shape:
            yield from self._images(files, self._image_shape)
            return
        if self._schema.sound:
            yield from self._clips(files, self._schema.sound.sample_rate)
            return
        for file in files:
            if not self._suffixes or file.suffix.lower() in images.SUFFIXES:
                raise InputError(f"{file} is not what this model takes", f"Give it {self.takes}.")
        yield from self._each(files, self._rows if self._schema.columns else self._texts)

    def _each(self, files: list[Path], read: Callable[[Path], Stored]) -> Stored:
        for file in files:
            try:
                yield from read(file)
            except BadFile as error:
                if len(files) == 1:
                    raise
                self._decoding.leave_out(self._decoding.shown(file), error.reason)

    def _rows(self, file: Path) -> Stored:
        return read_rows(file, self._schema, self._decoding, self.missing)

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

    def _clips(self, files: list[Path], sample_rate: int) -> Stored:
        remarked: dict[str, list[str]] = {}
        for start in range(0, len(files), AT_ONCE):
            decoded = []
            for file in files[start : start + AT_ONCE]:
                try:
                    clip = clips.read_clip(file, sample_rate, self._schema.input_shape[0])
                except (clips.Unusable, OSError) as error:
                    self._decoding.leave_out(self._decoding.shown(file), clips.why_unreadable(file, error))
                    continue
                decoded.append((self._decoding.shown(file), clip.samples))
                for remark in clip.remarks:
                    remarked.setdefault(remark, []).append(self._decoding.shown(file))
            if decoded:
                yield [place for place, _ in decoded], np.array([samples for _, samples in decoded])
        for remark, text in CLIP_REMARKS.items():
            if named := remarked.get(remark):
                self._decoding.note(f"{len(named):,} recording(s), such as {named[0]}, {text}")

    def _texts(self, file: Path) -> Stored:
        try:
            lines = file.read_text("utf-8-sig").split("\n")
        except UnicodeDecodeError:
            raise InputError(f"{file} is not UTF-8 text", "Save it again as UTF-8.") from None
        shown = self._decoding.shown(file)
        return self._arrays.texts({f"{shown}:{number}": line for number, line in enumerate(lines, 1) if line})


class _InPlace(Decoding):
    """A decoding that names files as the user named them."""

    def shown(self, file: Path) -> str:
        return str(file).encode(errors="replace").decode()


def _image_shape(schema: Schema) -> images.Shape | None:
    if not schema.holds_images or len(schema.input_shape) not in (2, 3):
        return None
    height, width, channels = [*schema.input_shape, 1][:3]
    return (height, width, channels) if channels in (1, 3, 4) else None
