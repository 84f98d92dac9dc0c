"""Centres the pixels for a built-in model that trains privately.

Clipping limits each gradient's size. Without centring, much of that size goes to the brightness that all images share.
"""

from meadow.data.schema import WHITE_8_BIT, Schema
from meadow.settings import BUILT_IN_MODELS, Training

CENTRE = 0.3  # a constant, which says nothing of the data. Digits have a mean near 0.15, and photographs near 0.45


def with_centred_pixels(schema: Schema, settings: Training) -> Schema:
    is_image = schema.eight_bit_images and schema.divide_by == WHITE_8_BIT and not schema.inputs
    if settings.privacy and settings.model in BUILT_IN_MODELS and is_image and not schema.anomalies:
        return schema.model_copy(update={"pixel_scale": (CENTRE, 1.0)})
    return schema
