"""Reads images that are sorted into a folder for each class."""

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
from meadow.data.private.image_sample import held_out_images
from meadow.data.readers.example_files import ExampleWriter, find_examples, is_placed
from meadow.data.readers.folders import visible, walk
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
    parts = find_examples(files, SUFFIXES, "images", decoding)
    everything = [file for part in files.values() for file in part]
    if decoding.reading.target == "anomalies":  # masks have no say in the images' size and colours
        everything = [example.file for part in parts.values() for example in part]
    sample = everything[:: max(1, len(everything) // LOOKED_AT)]
    if decoding.reading.private:
        sample, decoding.layout.sixteen_bit = held_out_images(parts, decoding, LOOKED_AT)
    if (shape := decoding.reading.image_shape) is None:
        raise ShapeNeeded(stored_shapes(sample))
    size, done, total = int(np.prod(shape)), 0, sum(map(len, parts.values()))
    limits.require_at_most(size, limits.EXAMPLE_BYTES, "bytes in an image", "training.image_size")
    decoding.require_room(total * size)
    if any(map(has_16_bit_colour, sample)):
        decoding.note("Warning: colour images of 16 bits are read with 8. To keep all, read them in load_data")
    for part, found in parts.items():
        earlier, step = Earlier(decoding.earlier, part), min(rows_in_a_chunk(size), 1000)
        writer, stamps = ExampleWriter(part, decoding), ArrayWriter(decoding.out / f"keys{part}.npy")
        for start in range(0, len(found), step):
            rows = []
            for example in found[start : start + step]:
                decoding.on_progress((done := done + 1) / total)
                if is_placed(example, decoding) and (row := _read_file(example.file, shape, earlier, decoding)):
                    rows.append((example, *row))
            if rows:
                examples, pixels, keys, digests = zip(*rows, strict=True)
                writer.add(examples, _of_one_depth(pixels, decoding), digests)
                stamps.append(np.array(keys))
        writer.finish()
    decoding.require_mostly_readable(decoding.total(), "images")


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
    file: Path, shape: Shape, earlier: Earlier, decoding: Decoding
) -> tuple[Array, np.uint64, np.uint64] | None:
    keeps_16_bits = decoding.layout.sixteen_bit if decoding.reading.private else not decoding.reading.is_0_2
    key = np.uint64(digest(repr((str(file), stamp(file), shape, keeps_16_bits)).encode()))
    try:
        with warnings.catch_warnings(action="ignore"):
            pixels, content = earlier.with_digest(key) or decode_with_digest(file, shape, keeps_16_bits)
    except Exception as error:  # Pillow's decoders raise many kinds
        decoding.leave_out(decoding.shown(file), why_unreadable(file, error))
        return None
    return pixels, key, content


def _holds_an_image(folder: Path) -> bool:
    return any(file.suffix.lower() in SUFFIXES for file in islice(walk(folder), 1000))
