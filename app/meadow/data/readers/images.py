"""A folder of images for each class."""

import hashlib
import unicodedata
import warnings
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from meadow.data import limits
from meadow.data.arrays import Array, ArrayWriter, mapped, rows_in_a_chunk
from meadow.data.decoding import Decoding, Files
from meadow.data.readers.folders import part_folders, visible, walk
from meadow.text import list_names

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
HEIF = (".heic", ".heif")
SUFFIXES = (*HEIF, ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif")
GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B")
LOOKED_AT = 50  # files, to tell whether all have one size

Shape = tuple[int, int, int]


class ShapeNeeded(Exception):
    """Images cannot be decoded until the run has chosen their size. `stored` is the shapes that some files have."""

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
    with suppress(OSError):  # a broken link, or a file that has just gone: reading it will say so
        found = file.stat()
        return found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return ()


def read(files: Files, decoding: Decoding) -> None:
    everything = [file for part in files.values() for file in part]
    if (shape := decoding.reading.image_shape) is None:
        raise ShapeNeeded(_stored_shapes(everything[:: max(1, len(everything) // LOOKED_AT)]))
    size, done = int(np.prod(shape)), 0
    limits.require_at_most(size, limits.EXAMPLE_BYTES, "bytes in an image", "training.image_size")
    decoding.require_room(len(everything) * size)
    folders, _ = part_folders(decoding.path)
    _note_wrappers(next(iter(folders.values())), decoding)
    for part, found in files.items():
        earlier, step = Earlier(decoding.earlier, part), min(rows_in_a_chunk(size), 1000)
        keys, sources = (ArrayWriter(decoding.out / f"{name}{part}.npy") for name in ("keys", "sources"))
        for start in range(0, len(found), step):
            rows = []
            for file in found[start : start + step]:
                decoding.on_progress((done := done + 1) / len(everything))
                if row := _read_file(file, folders[part], shape, earlier, decoding):
                    rows.append(row)
            if rows:
                pixels, labels, their_keys, their_paths = map(np.array, zip(*rows, strict=True))
                decoding.add(part, pixels, labels, decoding.path)
                keys.append(their_keys)
                sources.append(their_paths)
    decoding.require_mostly_readable(sum(map(decoding.count, files)), "images")


def decode_image(file: Path, shape: Shape) -> Array:
    """Upright, stretched to the shape, and in its number of channels."""
    height, width, channels = shape
    with _open(file) as stored:
        if stored.width * stored.height > limits.PIXELS:
            raise ValueError(f"it has more than {limits.PIXELS:,} pixels")
        stored.draft(None, (4 * max(height, width),) * 2)  # a JPEG can skip most of a photo's pixels
        image = ImageOps.exif_transpose(stored)
        if image.mode == "F" or (image.mode == "I" and stored.format == "TIFF"):
            raise ValueError("its 32-bit values have no known range: save it with 8 or 16 bits")
        if image.has_transparency_data and channels != 4 and not image.mode.startswith("I"):
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them
            image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
        image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(shape)


class Earlier:
    """The images of the last decoding, so that only new and changed files are opened."""

    def __init__(self, folder: Path | None, part: str) -> None:
        self._keys: Array = np.array([], np.uint64)
        if folder and (folder / f"keys{part}.npy").exists():
            self._pixels, self._keys = folder / f"x{part}.npy", np.load(folder / f"keys{part}.npy")
        self._order = np.argsort(self._keys)

    def get(self, key: np.uint64) -> Array | None:
        at = int(np.searchsorted(self._keys, key, sorter=self._order))
        if at < len(self._order) and self._keys[self._order[at]] == key:
            return np.array(mapped(self._pixels)[self._order[at]])
        return None


def _read_file(
    file: Path, top: Path, shape: Shape, earlier: Earlier, decoding: Decoding
) -> tuple[Array, str, np.uint64, str] | None:
    label, *within = file.relative_to(top).parts
    if not within:
        if file.suffix.lower() in SUFFIXES:
            decoding.leave_out(decoding.shown(file), "it is not in a class's folder")
        return None
    if file.suffix.lower() not in (*SUFFIXES, ""):
        decoding.note(f"{file.suffix.encode(errors='replace').decode()} files are not images, and were not read")
        return None
    key = np.uint64(int.from_bytes(hashlib.sha256(repr((str(file), stamp(file), shape)).encode()).digest()[:8]))
    try:
        with warnings.catch_warnings(action="ignore"):
            pixels = earlier.get(key)
            pixels = decode_image(file, shape) if pixels is None else pixels
    except UnidentifiedImageError:
        reason = "HEIC is not read: convert it to JPEG" if file.suffix.lower() in HEIF else "it is not an image"
    except Exception as error:  # Pillow's decoders raise many kinds
        reason = getattr(error, "strerror", None) or str(error)
    else:
        # macOS stores an accent apart from its letter, and Linux as it was typed.
        name = unicodedata.normalize("NFC", label.encode(errors="replace").decode()).strip()
        return pixels, name, key, str(file.relative_to(top))
    decoding.leave_out(decoding.shown(file), reason)
    return None


def _note_wrappers(top: Path, decoding: Decoding) -> None:
    inner = {
        tuple(each.name for each in visible(folder) if each.is_dir()) for folder in visible(top) if folder.is_dir()
    }
    if len(inner) == 1 and len(names := inner.pop()) > 1:
        decoding.note(f"every class has the folders {list_names(list(names))}. If those are the classes, move them up")


def _open(file: Path) -> Image.Image:
    """By content, whatever the file's extension."""
    Image.init()
    return Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])


def _stored_shapes(files: list[Path]) -> list[Shape]:
    shapes: Counter[Shape] = Counter()
    for file in files:
        with suppress(Exception), warnings.catch_warnings(action="ignore"), _open(file) as image:
            shapes[image.height, image.width, 1 if image.mode in GREY_MODES else 3] += 1
    return list(shapes)


def _holds_an_image(folder: Path) -> bool:
    return any(file.suffix.lower() in SUFFIXES for file in islice(walk(folder), 1000))
