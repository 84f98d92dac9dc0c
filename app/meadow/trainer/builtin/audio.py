"""The features of a short clip of sound: log-mel bands at a common loudness, then convolutions over time."""

from typing import Any, Dict

import numpy as np

from meadow.trainer.builtin.spectrogram import log_mel
from meadow.trainer.builtin.vocabulary import Layers, through

RANGE = float(np.log(1e6))  # 60 decibels. What lies further below a clip's peak counts as silence
STEADY_KEPT = 0.25  # of each band's mean over time


def features(layers: Layers, samples: Any, schema: Dict[str, Any]) -> Any:
    steps = _centred(layers, _at_common_loudness(layers, log_mel(layers, samples, schema)))
    for _ in range(2):
        steps = layers.MaxPooling1D(padding="same")(layers.Conv1D(64, 5, padding="same", activation="relu")(steps))
    return layers.GlobalMaxPooling1D()(layers.Conv1D(64, 5, padding="same", activation="relu")(steps))


def _at_common_loudness(layers: Layers, levels: Any) -> Any:
    """Shift and scale each example's levels, so that its peak is 2 and silence is 0."""
    peak = through([layers.Reshape([-1, 1]), layers.GlobalMaxPooling1D(), layers.Reshape([1, 1])], levels)
    silence = through([layers.Rescaling(1, -RANGE), layers.ReLU()], peak)
    return through([layers.Subtract(), layers.ReLU(), layers.Rescaling(2 / RANGE)], [levels, silence])


def _centred(layers: Layers, levels: Any) -> Any:
    """Return each frame's bands relative to its loudness, and that loudness as one more channel.

    A band's mean over time mostly tells the microphone and the voice, which differ by device, so most of it is
    removed. The rest is kept, since nothing else tells one steady hum from another.
    """
    loudness = through(
        [layers.GlobalAveragePooling1D(data_format="channels_first"), layers.Reshape([levels.shape[1], 1])], levels
    )
    bands = _less_mean(layers, layers.Subtract()([levels, loudness]), 1 - STEADY_KEPT)
    return layers.Concatenate()([layers.Rescaling(4)(bands), _less_mean(layers, loudness, 1)])


def _less_mean(layers: Layers, steps: Any, share: float) -> Any:
    stack = [layers.GlobalAveragePooling1D(), layers.Reshape([1, steps.shape[2]]), layers.Rescaling(share)]
    return layers.Subtract()([steps, through(stack, steps)])
