"""Tells from the values that reach a model's first weights whether the model scales its own inputs."""

from typing import Any, List

import numpy as np

from meadow.trainer.inputs import Inputs

WHITE = 255.0
SMALL = 16.0  # a rescaled white is below this, and black minus a mean pixel is above it in size


def rescales(for_black: List[Any], for_white: List[Any], is_table: bool) -> bool:
    """Each list has the input of every layer with weights: for a model's input of 0, and for one of WHITE."""
    pairs = [pair for pair in zip(for_black, for_white) if not np.array_equal(*pair)]
    if not pairs:
        return False
    black, white = pairs[0]
    changed = black != white
    if is_table:
        return not (np.allclose(black[changed], 0) and np.allclose(white[changed], WHITE))
    return bool(np.abs(white[changed]).max() < SMALL or np.abs(black[changed]).max() > SMALL)


def probe_batch(inputs: Inputs) -> Any:
    """Return two fixed examples of zeros and ones, which any model takes, even one with an embedding."""
    random = np.random.RandomState(0)
    return inputs.arranged([random.randint(2, size=(2, *form["shape"])).astype("float32") for form in inputs.forms])
