"""Which shapes of example the built-in `cnn` takes as an image."""

from typing import List

SMALLEST_IMAGE = 10  # two 3x3 convolutions and two poolings reduce this side to one pixel


def as_image(shape: List[int]) -> List[int]:
    """Return the shape of a square if `shape` is its pixels in one row, as LEAF stores them, and else `shape`."""
    side = round(shape[0] ** 0.5)
    return [side, side] if shape == [side * side] else shape


def fits_cnn(shape: List[int]) -> bool:
    image = as_image(shape)
    return len(image) in (2, 3) and min(image[:2]) >= SMALLEST_IMAGE
