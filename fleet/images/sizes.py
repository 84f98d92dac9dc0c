"""Estimates an image's size, so that a lack of disk space is found before the build."""

from typing import NamedTuple

from fleet.facts.machine import Release
from fleet.images.recipe import PYTORCH_BASES, VENDOR_BASES, Recipe
from meadow.frameworks import PYTORCH


class Size(NamedTuple):
    compressed: float
    unpacked: float


# Rounded down. The transfer checks again with the real sizes.
ON_DEBIAN = {
    "server": Size(0.4e9, 1.2e9),
    "cpu": Size(0.4e9, 1.2e9),
    "evaluate": Size(0.1e9, 0.3e9),
    "cuda": Size(3e9, 5e9),
}
PYTORCH_ON_DEBIAN = {
    "server": Size(0.3e9, 1.2e9),
    "cpu": Size(0.3e9, 1.1e9),
    "evaluate": Size(0.1e9, 0.3e9),
    "cuda": Size(4e9, 7e9),
    "cuda-pascal": Size(3e9, 5e9),
}
ON_VENDOR_BASE = {
    VENDOR_BASES[Release(32, 7)]: Size(0.9e9, 1.9e9),
    VENDOR_BASES[Release(35, 0)]: Size(5.7e9, 12.4e9),
    VENDOR_BASES[Release(36, 2)]: Size(3e9, 6e9),
    VENDOR_BASES[Release(36, 4)]: Size(3e9, 6e9),
    PYTORCH_BASES[Release(32, 7)]: Size(0.9e9, 1.9e9),
    PYTORCH_BASES[Release(35, 0)]: Size(5.4e9, 11.7e9),
    PYTORCH_BASES[Release(36, 2)]: Size(4e9, 9e9),
    PYTORCH_BASES[Release(36, 4)]: Size(4e9, 9e9),
    PYTORCH_BASES[Release(38, 0)]: Size(7e9, 16e9),
    PYTORCH_BASES[Release(39, 0)]: Size(7e9, 16e9),
}
UNKNOWN = Size(0, 0)


def estimated_size(recipe: Recipe) -> Size:
    on_debian = PYTORCH_ON_DEBIAN if recipe.framework == PYTORCH else ON_DEBIAN
    return on_debian.get(recipe.kind) or ON_VENDOR_BASE.get(recipe.base, UNKNOWN)
