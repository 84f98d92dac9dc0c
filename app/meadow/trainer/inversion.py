"""Makes inputs that a model assigns to given classes, from a device's examples of other classes (model inversion)."""

from typing import Any, List

import numpy as np

from meadow.trainer.backend import BaseTuner

STEPS = 10
STEP_SIZE = 0.1  # in standard deviations of the input
JITTER = 0.5
CONFIDENCES = (0.5, 0.99)  # each input stops at its own, so that some lie near the class's boundary


def invert(tuner: BaseTuner, first: List[Any], second: List[Any], columns: Any, random: Any) -> List[Any]:
    """Return an input for each class in `columns`. `first` and `second` are two batches of that many real inputs.

    Each input starts as a random mixture of two real ones, and climbs the gradient of its class's probability.
    """
    _, gradients = tuner.input_gradients(first, columns)
    movable = [at for at, gradient in enumerate(gradients) if gradient is not None]  # not a text's characters
    inputs, goals = list(first), np.log(random.uniform(*CONFIDENCES, size=len(columns)))
    for at in movable:
        inputs[at] = _within(_mixture(first[at], second[at], random), first[at])
    for _ in range(STEPS if movable else 0):
        reached, gradients = tuner.input_gradients(inputs, columns)
        for at in movable:
            gradient = np.nan_to_num(gradients[at]).reshape(len(columns), -1).astype("float64")
            sizes = STEP_SIZE * first[at].std() * (reached < goals) / (np.sqrt(np.square(gradient).mean(1)) + 1e-30)
            inputs[at] = _within(inputs[at] + (gradient * sizes[:, None]).reshape(first[at].shape), first[at])
    return inputs


def _mixture(first: Any, second: Any, random: Any) -> Any:
    """Mix two batches, then scale and shift each channel at random. The last axis holds the channels."""
    inner = tuple(range(1, first.ndim - 1))
    shape = [1 if axis in inner else size for axis, size in enumerate(first.shape)]
    mixed = first + random.rand(*shape) * (second - first)
    means = mixed.mean(inner, keepdims=True)
    shifts = JITTER * first.std((0, *inner)) * random.randn(*shape)
    return (mixed - means) * np.exp(JITTER * random.randn(*shape)) + means + shifts


def _within(values: Any, real: Any) -> Any:
    """Keep inputs that are never negative, such as pixels, in the real ones' range."""
    return (values.clip(0, real.max()) if real.min() >= 0 else values).astype("float32")
