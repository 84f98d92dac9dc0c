"""The size and colours at which a run decodes its images."""

from collections.abc import Collection, Sequence

from meadow.data.readers.images import Shape
from meadow.errors import InputError
from meadow.settings import Training

USUAL_SIZE = (64, 64)
LARGEST_KEPT = 128  # images that all have one size up to this are not resized


def propose_shape(settings: Training, stored: Collection[Shape]) -> Shape:
    """Return the image shape for a model that takes its shape from the data."""
    sizes = {shape[:2] for shape in stored}
    is_kept = len(sizes) == 1 and max(next(iter(sizes))) <= LARGEST_KEPT
    height, width = settings.image_size or (next(iter(sizes)) if is_kept else USUAL_SIZE)
    return height, width, max((shape[2] for shape in stored), default=3)


def settle_shape(settings: Training, proposed: Shape, taken: Sequence[int | None]) -> Shape:
    """Return the `proposed` shape, overridden by any size that is fixed in the model's own input shape, `taken`."""
    if len(taken) not in (2, 3):
        return proposed
    height, width, channels = (fixed or free for fixed, free in zip([*taken, 1][:3], proposed, strict=True))
    if channels not in (1, 3, 4):
        hint = "Give it 1, 3 or 4 channels, and put them last."
        raise InputError(f"the model takes the shape {tuple(taken)}, which is not an image's", hint)
    if settings.image_size not in (None, (height, width)):
        raise InputError(f"training.image_size: the model takes {height} by {width} pixels", "Remove the setting.")
    return height, width, channels
