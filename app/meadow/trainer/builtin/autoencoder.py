"""The built-in autoencoder. Its code is narrow, since a wide one learns to copy faults too."""

from typing import Any, Dict, List

import numpy as np

from meadow.trainer.builtin.spectrogram import BANDS, log_mel
from meadow.trainer.builtin.vocabulary import Layers, through
from meadow.trainer.inputs import table_scale

WIDEST_CODE = 16
SMALLEST_MAP = 8  # an image is halved until neither side is longer
USUAL_LEVEL, LEVEL_SPREAD = 15.0, 5.0  # of `log_mel`, roughly


def reconstruction(layers: Layers, example: Any, schema: Dict[str, Any]) -> Any:
    shape = list(schema["input_shape"])
    if schema.get("sound"):
        return _with_spectrogram_error(layers, example, schema)
    if len(shape) == 3 or (len(shape) == 2 and (schema.get("eight_bit_images") or schema.get("sixteen_bit_images"))):
        return through(_convolutional(layers, shape), example)
    return through(_dense(layers, shape, is_scaled=table_scale(schema) is not None), example)


def _dense(layers: Layers, shape: List[int], is_scaled: bool) -> List[Any]:
    """Return the layers for rows and windows. The code has a number for every 4 columns, and one for every 8 rows."""
    code = int(np.clip(shape[-1] // 4 + np.prod(shape[:-1]) // 8, 1, WIDEST_CODE))
    width = max(32, 4 * code)
    # Unscaled values may be large. A deeper decoder without bounds reaches them in far fewer steps.
    activation, decoder = ("tanh", [width]) if is_scaled else ("relu", [128, 128])
    return [
        layers.Flatten(),
        layers.Dense(width, activation=activation),
        layers.Dense(code, activation="tanh"),  # bounded, so that a value far out of range cannot be copied
        *[layers.Dense(size, activation=activation) for size in decoder],
        layers.Dense(int(np.prod(shape))),
        layers.Reshape(shape),
    ]


def _convolutional(layers: Layers, shape: List[int]) -> List[Any]:
    height, width, channels = [*shape, 1][:3]
    halvings = max(1, int(np.ceil(np.log2(max(height, width) / SMALLEST_MAP))))
    sizes, factor = [16, *[32] * (halvings - 1)], 2**halvings
    small = [-(-height // factor), -(-width // factor), sizes[-1]]
    return [
        layers.Reshape([height, width, channels]),
        layers.ZeroPadding2D(((0, -height % factor), (0, -width % factor))),
        *[layers.Conv2D(size, 3, 2, "same", activation="relu") for size in sizes],
        layers.Flatten(),
        layers.Dense(int(np.clip(height * width // 100, 1, WIDEST_CODE)), activation="tanh"),
        layers.Dense(int(np.prod(small)), activation="relu"),
        layers.Reshape(small),
        *[layers.Conv2DTranspose(size, 4, 2, "same", activation="relu") for size in reversed(sizes[:-1])],
        layers.Conv2DTranspose(channels, 4, 2, "same"),
        layers.Cropping2D(((0, -height % factor), (0, -width % factor))),
        layers.Reshape(shape),
    ]


def _with_spectrogram_error(layers: Layers, samples: Any, schema: Dict[str, Any]) -> Any:
    """Reconstruct the log-mel bands, and return the samples plus that reconstruction's errors.

    Samples cannot be reconstructed from a narrow code, since their phase is random. This output's mean squared
    difference from the input is that of the bands, so the loss and the score need no special case for sound.
    """
    levels = layers.Rescaling(1 / LEVEL_SPREAD, -USUAL_LEVEL / LEVEL_SPREAD)(log_mel(layers, samples, schema))
    stack = [
        layers.Conv1D(64, 5, padding="same", activation="relu"),
        layers.Dense(4, activation="tanh"),
        layers.Dense(64, activation="relu"),
        layers.Dense(BANDS),
    ]
    length, count = samples.shape[1], levels.shape[1] * BANDS
    as_samples = [
        layers.Subtract(),
        layers.Rescaling((length / count) ** 0.5),
        layers.Reshape([count, 1]),
        layers.ZeroPadding1D((0, length - count)),
        layers.Flatten(),
    ]
    return layers.Add()([samples, through(as_samples, [through(stack, levels), levels])])
