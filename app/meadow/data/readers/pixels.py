"""Decodes one image file."""

import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from meadow.data import limits
from meadow.data.arrays import Array
from meadow.data.example_keys import digest

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
HEIF = (".heic", ".heif")
GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B")
TO_16_BIT = 257  # 255 times this is 65,535

Shape = tuple[int, int, int]


class Unusable(ValueError):
    """Raised for an image that opens, but that Meadow does not accept."""


def decode_image(file: Path, shape: Shape, sixteen_bit: bool = False) -> Array:
    """Return the image's pixels: rotated upright, stretched to the shape, and with the shape's number of channels."""
    pixels = decode_with_digest(file, shape, sixteen_bit)[0]
    return as_16_bit(pixels) if sixteen_bit else pixels


def why_unreadable(file: Path, error: Exception) -> str:
    """Return why an image could not be decoded. The decoder's own message is left out, since it may quote the file."""
    if isinstance(error, UnidentifiedImageError):
        return "HEIC is not read: convert it to JPEG" if file.suffix.lower() in HEIF else "it is not an image"
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than {limits.PIXELS:,} pixels"
    return (
        str(error) if isinstance(error, Unusable) else getattr(error, "strerror", None) or "it is truncated or damaged"
    )


def decode_with_digest(file: Path, shape: Shape, keeps_16_bits: bool) -> tuple[Array, np.uint64]:
    """Return the pixels, and a digest that the file's name, its metadata and the `shape` do not change."""
    height, width, channels = shape
    with _open(file) as stored:
        if stored.width * stored.height > limits.PIXELS:
            raise Unusable(f"it has more than {limits.PIXELS:,} pixels")
        # A JPEG is decoded at a size that suits the shape, so its digest is of the bytes after its headers.
        scan = stored.fp.read() if stored.format in ("JPEG", "MPO") and stored.fp else None
        stored.draft(None, (4 * max(height, width),) * 2)  # a JPEG can skip most of a photo's pixels
        image = ImageOps.exif_transpose(stored)
        if image.mode == "F" or (image.mode == "I" and stored.format == "TIFF"):
            raise Unusable("its 32-bit values have no known range: save it with 8 or 16 bits")
        is_16_bit = image.mode.startswith("I")
        content = scan or (np.asarray(image, "<u2") if is_16_bit else image.convert("RGB")).tobytes()
        if is_16_bit and keeps_16_bits:
            grey = Image.fromarray(np.asarray(image, np.float32)).resize((width, height), Image.Resampling.BILINEAR)
            pixels = np.repeat(np.asarray(grey).round().astype(np.uint16)[..., None], channels, axis=-1)
            pixels[..., 3:] = np.iinfo(np.uint16).max  # opaque
            return pixels, np.uint64(digest(content))
        if is_16_bit:  # Pillow would clip 16 bits to 8, not scale them
            image = Image.fromarray((np.asarray(image) / TO_16_BIT).round().clip(0, 255).astype(np.uint8))
        elif image.has_transparency_data and channels != 4:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels]).resize(
            (width, height), Image.Resampling.BILINEAR
        )
        return np.asarray(image).reshape(shape), np.uint64(digest(content))


def as_16_bit(pixels: Array) -> Array:
    return pixels.astype(np.uint16) * TO_16_BIT if pixels.dtype == np.uint8 else pixels


def _open(file: Path) -> ImageFile.ImageFile:
    """Open an image by its content, whatever the file's extension."""
    Image.init()
    return Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])


def stored_shapes(files: list[Path]) -> list[Shape]:
    shapes: Counter[Shape] = Counter()
    for file in files:
        with suppress(Exception), warnings.catch_warnings(action="ignore"), _open(file) as image:
            shapes[image.height, image.width, 1 if image.mode in GREY_MODES else 3] += 1
    return list(shapes)


def has_16_bit_colour(file: Path) -> bool:
    with suppress(Exception), warnings.catch_warnings(action="ignore"), _open(file) as image:
        return image.mode not in GREY_MODES and ";16" in str(image.tile[0].args) and image.format != "BMP"
    return False
