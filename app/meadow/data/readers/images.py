"""Reads images that are sorted into a folder for each class."""

import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from meadow.data import limits
from meadow.data.arrays import Array, ArrayWriter, mapped, rows_in_a_chunk
from meadow.data.decoding import Decoding, Files
from meadow.data.example_keys import digest
from meadow.data.readers.folders import part_folders, visible, walk
from meadow.data.readers.pixels import (
    FORMATS,
    GREY_MODES,
    HEIF,
    Shape,
    as_16_bit,
    decode_image,
    decode_with_digest,
    has_16_bit_colour,
    stored_shapes,
    why_unreadable,
)
from meadow.text import list_names

__all__ = ["FORMATS", "GREY_MODES", "HEIF", "Shape", "decode_image"]

SUFFIXES = (*HEIF, ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif")
LOOKED_AT = 50  # the number of files sampled to tell whether all have one size


class ShapeNeeded(Exception):
    """Raised when images must be decoded before the run has chosen their size. `stored` has some files' shapes."""

    def __init__(self, stored: list[Shape]) -> None:
        self.stored = stored


def class_folders(folders: dict[str, Path]) -> int:
    entries = [entry for folder in folders.values() if folder.is_dir() for entry in visible(folder)]
    return sum(_holds_an_image(entry) for entry in entries if entry.is_dir())


def find_files(folders: dict[str, Path]) -> Files:
    files = {part: list(islice(walk(folder), limits.IMAGE_FILES + 1)) for part, folder in folders.items()}
    limits.require_at_most(sum(map(len, files.values())), limits.IMAGE_FILES, "files", next(iter(folders.values())))
    return files


def stamp(file: Path) -> tuple[int, ...]:
    with suppress(OSError):  # a broken link, or a file that has just gone: the reader will report it
        found = file.stat()
        return found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return ()


def read(files: Files, decoding: Decoding) -> None:
    everything = [file for part in files.values() for file in part]
    sample = everything[:: max(1, len(everything) // LOOKED_AT)]
    if (shape := decoding.reading.image_shape) is None:
        raise ShapeNeeded(stored_shapes(sample))
    size, done = int(np.prod(shape)), 0
    limits.require_at_most(size, limits.EXAMPLE_BYTES, "bytes in an image", "training.image_size")
    decoding.require_room(len(everything) * size)
    folders, _ = part_folders(decoding.path)
    if any(map(has_16_bit_colour, sample)):
        decoding.note("Warning: colour images of 16 bits are read with 8. To keep all, read them in load_data")
    _note_nested_classes(next(iter(folders.values())), decoding)
    for part, found in files.items():
        earlier, step = Earlier(decoding.earlier, part), min(rows_in_a_chunk(size), 1000)
        lists = [ArrayWriter(decoding.out / f"{name}{part}.npy") for name in ("keys", "sources", "digests")]
        for start in range(0, len(found), step):
            rows = []
            for file in found[start : start + step]:
                decoding.on_progress((done := done + 1) / len(everything))
                if row := _read_file(file, folders[part], shape, earlier, decoding):
                    rows.append(row)
            if rows:
                pixels, labels, *facts = zip(*rows, strict=True)
                decoding.add(part, _of_one_depth(pixels, decoding), np.array(labels), decoding.path)
                for writer, values in zip(lists, facts, strict=True):
                    writer.append(np.array(values))
        if decoding.count(part):
            decoding.keys[part] = np.load(lists[-1].path)
    decoding.require_mostly_readable(sum(map(decoding.count, files)), "images")


def _of_one_depth(images: Sequence[Array], decoding: Decoding) -> Array:
    """Stack the images. Once any has 16 bits, all are converted to 16 bits, including those already written."""
    if not decoding.layout.sixteen_bit and any(each.dtype == np.uint16 for each in images):
        decoding.layout.sixteen_bit = True
        decoding.convert_inputs(as_16_bit)
    return np.array(list(map(as_16_bit, images)) if decoding.layout.sixteen_bit else images)


class Earlier:
    """The images of the previous decoding, which are reused so that only new and changed files are opened."""

    def __init__(self, folder: Path | None, part: str) -> None:
        self._keys: Array = np.array([], np.uint64)
        if folder and (folder / f"digests{part}.npy").exists():
            self._pixels, self._keys = folder / f"x{part}.npy", np.load(folder / f"keys{part}.npy")
            self._digests = np.load(folder / f"digests{part}.npy")
        self._order = np.argsort(self._keys)

    def get(self, key: np.uint64) -> Array | None:
        return found[0] if (found := self.with_digest(key)) else None

    def with_digest(self, key: np.uint64) -> tuple[Array, np.uint64] | None:
        at = int(np.searchsorted(self._keys, key, sorter=self._order))
        if at < len(self._order) and self._keys[row := self._order[at]] == key:
            return np.array(mapped(self._pixels)[row]), self._digests[row]
        return None


def _read_file(
    file: Path, top: Path, shape: Shape, earlier: Earlier, decoding: Decoding
) -> tuple[Array, str, np.uint64, str, np.uint64] | None:
    label, *within = file.relative_to(top).parts
    if not within:
        if file.suffix.lower() in SUFFIXES:
            decoding.leave_out(decoding.shown(file), "it is not in a class's folder")
        return None
    if file.suffix.lower() not in (*SUFFIXES, ""):
        decoding.note(f"{file.suffix.encode(errors='replace').decode()} files are not images, and were not read")
        return None
    keeps_16_bits = not decoding.reading.is_0_2
    key = np.uint64(digest(repr((str(file), stamp(file), shape, keeps_16_bits)).encode()))
    try:
        with warnings.catch_warnings(action="ignore"):
            pixels, content = earlier.with_digest(key) or decode_with_digest(file, shape, keeps_16_bits)
    except Exception as error:  # Pillow's decoders raise many kinds
        decoding.leave_out(decoding.shown(file), why_unreadable(file, error))
        return None
    # macOS stores an accent apart from its letter, and Linux as it was typed.
    name = unicodedata.normalize("NFC", label.encode(errors="replace").decode()).strip()
    return pixels, name, key, str(file.relative_to(top)), content


def _note_nested_classes(top: Path, decoding: Decoding) -> None:
    inner = {
        tuple(each.name for each in visible(folder) if each.is_dir()) for folder in visible(top) if folder.is_dir()
    }
    if len(inner) == 1 and len(names := inner.pop()) > 1:
        decoding.note(f"every class has the folders {list_names(list(names))}. If those are the classes, move them up")


def _holds_an_image(folder: Path) -> bool:
    return any(file.suffix.lower() in SUFFIXES for file in islice(walk(folder), 1000))
