"""Losses, as Keras and PyTorch define them.

Each takes its description, the outputs and targets of the same shape. It returns its values, and the gradient of
their sum. An example's loss is the mean of its values.
"""

import math
from typing import Any, Callable, Dict, Tuple

import numpy as np

from meadow.trainer.measures import EPSILON
from meadow.trainer.numpy.activations import Pair, log_softmax, sigmoid
from meadow.trainer.numpy.description import Spec


def example_losses(spec: Spec, framework: str, said: Any, true: Any) -> Pair:
    """Return each example's loss, and that loss's gradient for the example's outputs."""
    is_index = true.size != said.size
    if is_index:
        true = true.reshape(*said.shape[:-1], 1) == np.arange(said.shape[-1])
    options = dict(spec, is_keras=framework == "tensorflow", is_index=is_index)
    values, gradient = LOSSES[spec["kind"]](options, said, np.asarray(true, "float32").reshape(said.shape))
    values = values.reshape(len(said), -1)
    return values.mean(1), gradient / values.shape[1]


def _clipped(values: Any, low: float, high: float = math.inf) -> Pair:
    """Return the clipped values, and where a gradient passes."""
    clipped = np.clip(values, np.float32(low), np.float32(high))
    return clipped, clipped == values


def _crossentropy(spec: Spec, said: Any, true: Any) -> Pair:
    smoothing, slopes = spec.get("smoothing", 0), 1
    true = true * (1 - smoothing) + smoothing / said.shape[-1]
    if not spec["logits"] and spec["is_keras"] and not spec["is_index"]:
        total = said.sum(-1, keepdims=True)
        shares, passes = _clipped(said / total, spec["clip"], 1 - spec["clip"])
        gradient = -true / shares * passes
        return -(true * np.log(shares)).sum(-1), (gradient - (gradient * said / total).sum(-1, keepdims=True)) / total
    if not spec["logits"]:
        chances, passes = _clipped(said, spec["clip"], 1 - spec["clip"] if spec["is_keras"] else math.inf)
        said, slopes = np.log(chances), passes / chances
    logs = log_softmax(said)
    return -(true * logs).sum(-1), (np.exp(logs) * true.sum(-1, keepdims=True) - true) * slopes


def _binary_crossentropy(spec: Spec, said: Any, true: Any) -> Pair:
    true = true * (1 - spec.get("smoothing", 0)) + spec.get("smoothing", 0) / 2
    if spec["logits"]:
        return np.maximum(said, 0) - said * true + np.log1p(np.exp(-np.abs(said))), sigmoid(said) - true
    if spec["is_keras"]:
        yes, yes_passes = _clipped(said, spec["clip"], 1 - spec["clip"])
        no, no_passes = 1 - yes, yes_passes
    else:
        (yes, yes_passes), (no, no_passes) = _clipped(said, spec["clip"]), _clipped(1 - said, spec["clip"])
    return -true * np.log(yes) - (1 - true) * np.log(no), (1 - true) / no * no_passes - true / yes * yes_passes


def _huber(spec: Spec, said: Any, true: Any) -> Pair:
    slopes = np.clip(said - true, -spec["delta"], spec["delta"])
    return slopes * (said - true - slopes / 2), slopes


def _log_cosh(spec: Spec, said: Any, true: Any) -> Pair:
    return np.logaddexp(said - true, true - said) - math.log(2), np.tanh(said - true)


def _mape(spec: Spec, said: Any, true: Any) -> Pair:
    factors = 100 / np.maximum(np.abs(true), EPSILON)
    return factors * np.abs(said - true), factors * np.sign(said - true)


def _msle(spec: Spec, said: Any, true: Any) -> Pair:
    said, passes = _clipped(said, EPSILON)
    errors = np.log1p(said) - np.log1p(np.maximum(true, EPSILON))
    return errors * errors, 2 * errors / (1 + said) * passes


def _margins(said: Any, true: Any) -> Pair:
    signs = 2 * true - 1 if ((true == 0) | (true == 1)).all() else true
    short = np.maximum(1 - signs * said, 0)
    return short, -signs * (short > 0)


def _squared_hinge(spec: Spec, said: Any, true: Any) -> Pair:
    short, slopes = _margins(said, true)
    return short * short, 2 * short * slopes


def _kl_divergence(spec: Spec, said: Any, true: Any) -> Pair:
    (said, passes), true = _clipped(said, EPSILON, 1), np.clip(true, EPSILON, 1)
    return (true * np.log(true / said)).sum(-1), -true / said * passes


def _cosine_similarity(spec: Spec, said: Any, true: Any) -> Pair:
    (said, length), (true, _) = _unit(said), _unit(true)
    cosines = (said * true).sum(-1, keepdims=True)
    return -cosines, (said * cosines - true) / length


def _unit(rows: Any) -> Tuple[Any, Any]:
    lengths = np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), EPSILON)
    return rows / lengths, lengths


LOSSES: Dict[str, Callable[[Spec, Any, Any], Pair]] = {
    "crossentropy": _crossentropy,
    "binary_crossentropy": _binary_crossentropy,
    "mse": lambda _, said, true: (np.square(said - true), 2 * (said - true)),
    "mae": lambda _, said, true: (np.abs(said - true), np.sign(said - true)),
    "huber": _huber,
    "log_cosh": _log_cosh,
    "mape": _mape,
    "msle": _msle,
    "poisson": lambda _, said, true: (said - true * np.log(said + EPSILON), 1 - true / (said + EPSILON)),
    "hinge": lambda _, said, true: _margins(said, true),
    "squared_hinge": _squared_hinge,
    "kl_divergence": _kl_divergence,
    "cosine_similarity": _cosine_similarity,
}
