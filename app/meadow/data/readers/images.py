"""A folder of images for each class."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from meadow.data import limits
from meadow.data.arrays import Array, ArrayWriter, mapped, rows_in_a_chunk
from meadow.data.decoding import Decoding, Files
from meadow.data.example_keys import digest
from meadow.data.readers.folders import part_folders, visible, walk
from meadow.text import list_names

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
HEIF = (".heic", ".heif")
SUFFIXES = (*HEIF, ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif")
GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B")
TO_16_BIT = 257  # 255 times this is 65,535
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
    if any(map(_has_16_bit_colour, everything[:: max(1, len(everything) // LOOKED_AT)])):
        decoding.note("Warning: colour images of 16 bits are read with 8. To keep all, read them in load_data")
    _note_wrappers(next(iter(folders.values())), decoding)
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


class Unusable(ValueError):
    """An image that opens, and that Meadow does not take."""


def decode_image(file: Path, shape: Shape, sixteen_bit: bool = False) -> Array:
    """Upright, stretched to the shape, and in its number of channels."""
    pixels = _decode(file, shape, sixteen_bit)[0]
    return _deepened(pixels) if sixteen_bit else pixels


def why_unreadable(file: Path, error: Exception) -> str:
    """A decoder's own message is left out, since it may quote the file."""
    if isinstance(error, UnidentifiedImageError):
        return "HEIC is not read: convert it to JPEG" if file.suffix.lower() in HEIF else "it is not an image"
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than {limits.PIXELS:,} pixels"
    return (
        str(error) if isinstance(error, Unusable) else getattr(error, "strerror", None) or "it is truncated or damaged"
    )


def _decode(file: Path, shape: Shape, keeps_16_bits: bool) -> tuple[Array, np.uint64]:
    """Return the pixels, and a digest that the file's name, its metadata and the `shape` do not change."""
    height, width, channels = shape
    with _open(file) as stored:
        if stored.width * stored.height > limits.PIXELS:
            raise Unusable(f"it has more than {limits.PIXELS:,} pixels")
        # A JPEG is decoded at a size that suits the shape, so it is known by the bytes that follow its headers.
        scan = stored.fp.read() if stored.format in ("JPEG", "MPO") and stored.fp else None
        stored.draft(None, (4 * max(height, width),) * 2)  # a JPEG can skip most of a photo's pixels
        image = ImageOps.exif_transpose(stored)
        if image.mode == "F" or (image.mode == "I" and stored.format == "TIFF"):
            raise Unusable("its 32-bit values have no known range: save it with 8 or 16 bits")
        is_deep = image.mode.startswith("I")
        content = scan or (np.asarray(image, "<u2") if is_deep else image.convert("RGB")).tobytes()
        if is_deep and keeps_16_bits:
            grey = Image.fromarray(np.asarray(image, np.float32)).resize((width, height), Image.Resampling.BILINEAR)
            pixels = np.repeat(np.asarray(grey).round().astype(np.uint16)[..., None], channels, axis=-1)
            pixels[..., 3:] = np.iinfo(np.uint16).max  # opaque
            return pixels, np.uint64(digest(content))
        if is_deep:  # Pillow would clip 16 bits to 8, not scale them
            image = Image.fromarray((np.asarray(image) / TO_16_BIT).round().clip(0, 255).astype(np.uint8))
        elif image.has_transparency_data and channels != 4:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels]).resize(
            (width, height), Image.Resampling.BILINEAR
        )
        return np.asarray(image).reshape(shape), np.uint64(digest(content))


def _deepened(pixels: Array) -> Array:
    return pixels.astype(np.uint16) * TO_16_BIT if pixels.dtype == np.uint8 else pixels


def _of_one_depth(images: Sequence[Array], decoding: Decoding) -> Array:
    """Once one image has 16 bits, all get them."""
    if not decoding.layout.sixteen_bit and any(each.dtype == np.uint16 for each in images):
        decoding.layout.sixteen_bit = True
        decoding.convert_inputs(_deepened)
    return np.array(list(map(_deepened, images)) if decoding.layout.sixteen_bit else images)


class Earlier:
    """The images of the last decoding, so that only new and changed files are opened."""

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
            pixels, content = earlier.with_digest(key) or _decode(file, shape, keeps_16_bits)
    except Exception as error:  # Pillow's decoders raise many kinds
        decoding.leave_out(decoding.shown(file), why_unreadable(file, error))
        return None
    # macOS stores an accent apart from its letter, and Linux as it was typed.
    name = unicodedata.normalize("NFC", label.encode(errors="replace").decode()).strip()
    return pixels, name, key, str(file.relative_to(top)), content


def _note_wrappers(top: Path, decoding: Decoding) -> None:
    inner = {
        tuple(each.name for each in visible(folder) if each.is_dir()) for folder in visible(top) if folder.is_dir()
    }
    if len(inner) == 1 and len(names := inner.pop()) > 1:
        decoding.note(f"every class has the folders {list_names(list(names))}. If those are the classes, move them up")


def _open(file: Path) -> ImageFile.ImageFile:
    """By content, whatever the file's extension."""
    Image.init()
    return Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])


def _stored_shapes(files: list[Path]) -> list[Shape]:
    shapes: Counter[Shape] = Counter()
    for file in files:
        with suppress(Exception), warnings.catch_warnings(action="ignore"), _open(file) as image:
            shapes[image.height, image.width, 1 if image.mode in GREY_MODES else 3] += 1
    return list(shapes)


def _has_16_bit_colour(file: Path) -> bool:
    with suppress(Exception), warnings.catch_warnings(action="ignore"), _open(file) as image:
        return image.mode not in GREY_MODES and ";16" in str(image.tile[0].args) and image.format != "BMP"
    return False


def _holds_an_image(folder: Path) -> bool:
    return any(file.suffix.lower() in SUFFIXES for file in islice(walk(folder), 1000))
