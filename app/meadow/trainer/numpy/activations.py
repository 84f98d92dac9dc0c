"""Activation functions. Each takes x and `alpha`, and returns its values and its slopes at x."""

import math
from typing import Any, Callable, Dict, Tuple

import numpy as np

Pair = Tuple[Any, Any]

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
GELU_FACTOR, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715

_erf = np.vectorize(math.erf, otypes=["float32"])  # NumPy has none


def sigmoid(x: Any) -> Any:
    return np.exp(-np.logaddexp(0, -x))


def log_softmax(x: Any) -> Any:
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _sigmoid(x: Any, alpha: float) -> Pair:
    y = sigmoid(x)
    return y, y * (1 - y)


def _tanh(x: Any, alpha: float) -> Pair:
    y = np.tanh(x)
    return y, 1 - y * y


def _elu(x: Any, alpha: float) -> Pair:
    below = alpha * np.expm1(np.minimum(x, 0))
    return np.where(x > 0, x, below), np.where(x > 0, 1, below + alpha)


def _selu(x: Any, alpha: float) -> Pair:
    y, slopes = _elu(x, SELU_ALPHA)
    return SELU_SCALE * y, SELU_SCALE * slopes


def _hard_sigmoid(x: Any, alpha: float) -> Pair:
    return np.clip(x + 3, 0, 6) / 6, (np.abs(x) < 3) / np.float32(6)


def _normal_share(x: Any, alpha: float) -> Pair:
    return (1 + _erf(x / math.sqrt(2))) / 2, np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _normal_share_by_tanh(x: Any, alpha: float) -> Pair:
    y, slopes = _tanh(GELU_FACTOR * (x + GELU_CUBIC * x**3), alpha)
    return (1 + y) / 2, slopes * GELU_FACTOR * (1 + 3 * GELU_CUBIC * x * x) / 2


def _tanh_of_softplus(x: Any, alpha: float) -> Pair:
    y, slopes = _tanh(np.logaddexp(0, x), alpha)
    return y, slopes * sigmoid(x)


def _times_x(gate: Callable[[Any, float], Pair]) -> Callable[[Any, float], Pair]:
    def gated(x: Any, alpha: float) -> Pair:
        share, slopes = gate(x, alpha)
        return x * share, share + x * slopes

    return gated


ELEMENTWISE: Dict[str, Callable[[Any, float], Pair]] = {
    "linear": lambda x, _: (x, 1),
    "relu": lambda x, _: (np.maximum(x, 0), x > 0),
    "relu6": lambda x, _: (np.clip(x, 0, 6), (x > 0) & (x < 6)),
    "leaky_relu": lambda x, alpha: (np.where(x > 0, x, alpha * x), np.where(x > 0, np.float32(1), np.float32(alpha))),
    "elu": _elu,
    "selu": _selu,
    "sigmoid": _sigmoid,
    "hard_sigmoid": _hard_sigmoid,
    "tanh": _tanh,
    "softplus": lambda x, _: (np.logaddexp(0, x), sigmoid(x)),
    "softsign": lambda x, _: (x / (1 + np.abs(x)), 1 / np.square(1 + np.abs(x))),
    "exponential": lambda x, _: (np.exp(x), np.exp(x)),
    "silu": _times_x(_sigmoid),
    "hard_silu": _times_x(_hard_sigmoid),
    "gelu": _times_x(_normal_share),
    "gelu_tanh": _times_x(_normal_share_by_tanh),
    "mish": _times_x(_tanh_of_softplus),
}
