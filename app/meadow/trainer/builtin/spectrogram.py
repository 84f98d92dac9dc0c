"""Turns raw samples into log-mel bands, with ordinary layers and fixed weights.

A strided convolution does the Fourier transform, since Keras 2 has no layer for one, and LiteRT runs it anywhere.
"""

from typing import Any, Dict, Tuple

import numpy as np

from meadow.trainer.builtin.vocabulary import Layers

BANDS = 32
FRAME_SECONDS = 0.032
LONGEST_FRAME = 1024  # samples. The transform's weights grow with the square of this
USUAL_RATE = 16000  # samples a second, in an array that does not say
LOWEST_PITCH = 20  # hertz
# Together these put the rounding noise of 16-bit samples just above a power of 1. Each stays within float16.
AMPLITUDE_GAIN, POWER_GAIN = 32768, 10_000


def log_mel(layers: Layers, samples: Any, schema: Dict[str, Any]) -> Any:
    """Return log(1 + power), of the shape (frames, BANDS). Frames overlap by half, and silence gives 0."""
    rate, highest = _rate_and_highest_pitch(schema)
    frame = min(round(FRAME_SECONDS * rate), LONGEST_FRAME, samples.shape[1] // 2)
    pitches = np.arange(1, int(highest * frame / rate) + 1) * rate / frame
    fourier = layers.Conv1D(2 * len(pitches), frame, frame // 2, use_bias=False, trainable=False, name="fourier")
    mel = layers.Dense(BANDS, trainable=False, name="mel")
    parts = fourier(layers.Reshape([samples.shape[1], 1])(samples))
    power = mel(layers.Multiply()([parts, parts]))
    fourier.set_weights([AMPLITUDE_GAIN * _fourier_kernel(frame, pitches / rate)[:, None]])
    mel.set_weights([POWER_GAIN * np.tile(_mel_filters(pitches), (2, 1)), np.ones(BANDS)])
    return layers.log(power)


def _rate_and_highest_pitch(schema: Dict[str, Any]) -> Tuple[int, float]:
    sound = schema.get("sound")
    rate = sound["sample_rate"] if sound else schema.get("reading", {}).get("sample_rate", USUAL_RATE)
    return rate, min(rate, sound["recorded_rate"] if sound else rate) / 2


def _fourier_kernel(frame: int, cycles_a_sample: Any) -> Any:
    """Return the cosines and then the sines, under a Hann window, with a column for each."""
    angles = 2 * np.pi * np.outer(np.arange(frame), cycles_a_sample)
    window = np.hanning(frame + 1)[:-1, None]
    return np.hstack([np.cos(angles), np.sin(angles)]) * window / window.sum()


def _mel_filters(pitches: Any) -> Any:
    """Return triangles that are evenly spaced on the mel scale, with a column for each band."""
    edges = 700 * np.expm1(np.linspace(np.log1p(LOWEST_PITCH / 700), np.log1p(pitches[-1] / 700), BANDS + 2))
    centres, offsets = edges[1:-1], pitches[:, None] - edges[1:-1]
    widths = np.where(offsets < 0, centres - edges[:-2], edges[2:] - centres)
    return np.maximum(0, 1 - np.abs(offsets) / np.maximum(widths, pitches[0]))  # a narrower band could be empty
