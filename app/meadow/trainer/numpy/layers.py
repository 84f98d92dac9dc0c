"""The layers of a head. Each is a function of its description and its inputs, and says how its gradient flows back.

Axes count the batch as 0, and shapes leave it out.
"""

from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from meadow.trainer.numpy.activations import ELEMENTWISE, log_softmax
from meadow.trainer.numpy.description import Spec


class Call(NamedTuple):
    spec: Spec
    tensors: Dict[str, Any]  # the layer's own, such as its kernel
    random: Optional[Any]  # a RandomState in training, and None outside it


class Result(NamedTuple):
    """A layer's output. Both functions take the gradient of that output."""

    output: Any
    to_inputs: Callable[[Any], List[Any]]
    to_tensors: Callable[[Any], Dict[str, Any]] = lambda _: {}


def dense(call: Call, x: Any) -> Result:
    is_transposed, bias = call.spec.get("transposed"), call.tensors.get("bias")
    kernel = call.tensors["kernel"].T if is_transposed else call.tensors["kernel"]

    def to_tensors(gradient: Any) -> Dict[str, Any]:
        rows, gradient = x.reshape(-1, x.shape[-1]), gradient.reshape(-1, gradient.shape[-1])
        return {"kernel": gradient.T @ rows if is_transposed else rows.T @ gradient, "bias": gradient.sum(0)}

    return Result(x @ kernel if bias is None else x @ kernel + bias, lambda g: [g @ kernel.T], to_tensors)


def activation(call: Call, x: Any) -> Result:
    name = call.spec["function"]
    if name == "softmax":
        y = np.exp(x - x.max(-1, keepdims=True))
        y /= y.sum(-1, keepdims=True)
        return Result(y, lambda g: [y * (g - (g * y).sum(-1, keepdims=True))])
    if name == "log_softmax":
        y = log_softmax(x)
        return Result(y, lambda g: [g - np.exp(y) * g.sum(-1, keepdims=True)])
    y, slopes = ELEMENTWISE[name](x, call.spec.get("alpha", 1.0))
    return Result(y, lambda g: [g * slopes])


def dropout(call: Call, x: Any) -> Result:
    rate = call.spec["rate"]
    if call.random is None or not rate:
        return Result(x, lambda g: [g])
    factors = (call.random.random_sample(x.shape) >= rate) / np.float32(1 - rate or 1)
    return Result(x * factors, lambda g: [g * factors])


def reshape(call: Call, x: Any) -> Result:
    return Result(x.reshape(len(x), *call.spec["shape"]), lambda g: [g.reshape(x.shape)])


def transpose(call: Call, x: Any) -> Result:
    return Result(x.transpose(call.spec["axes"]), lambda g: [g.transpose(np.argsort(call.spec["axes"]))])


def rescale(call: Call, x: Any) -> Result:
    scale, offset = (np.asarray(call.spec[key], "float32") for key in ("scale", "offset"))
    return Result(x * scale + offset, lambda g: [_summed_to(x.shape, g * scale)])


def crop(call: Call, x: Any) -> Result:
    kept = (slice(None),) * (call.spec["axis"] % x.ndim) + (slice(call.spec["start"], call.spec["stop"]),)

    def to_inputs(gradient: Any) -> List[Any]:
        whole = np.zeros_like(x)
        whole[kept] = gradient
        return [whole]

    return Result(x[kept], to_inputs)


def mean(call: Call, x: Any) -> Result:
    y = x.mean(tuple(call.spec["axes"]), keepdims=True)
    output = y if call.spec.get("keep") else y.squeeze(tuple(call.spec["axes"]))
    return Result(output, lambda g: [np.broadcast_to(g.reshape(y.shape) * (y.size / x.size), x.shape)])


def concatenate(call: Call, *parts: Any) -> Result:
    axis = call.spec["axis"]
    ends = np.cumsum([each.shape[axis] for each in parts[:-1]], dtype=int)
    return Result(np.concatenate(parts, axis), lambda g: np.split(g, ends, axis))


def _of_two(function: Callable[[Any, Any], Any], slopes: Callable[[Any, Any], Any]) -> Callable[..., Result]:
    def layer(call: Call, a: Any, b: Any) -> Result:
        return Result(function(a, b), lambda g: [_summed_to(x.shape, g * s) for x, s in zip((a, b), slopes(a, b))])

    return layer


def layer_norm(call: Call, x: Any) -> Result:
    axes = tuple(axis % x.ndim for axis in call.spec["axes"])
    return _normalized(call, x, x.mean(axes, keepdims=True), x.var(axes, keepdims=True), axes, axes)


def batch_norm(call: Call, x: Any) -> Result:
    """Normalize the last axis. In training, this moves the stored statistics towards the batch's."""
    spec, stored, others = call.spec, call.tensors, tuple(range(x.ndim - 1))
    count = x.size // x.shape[-1]
    if call.random is None or spec.get("frozen") or (spec.get("unbiased") and count == 1):
        return _normalized(call, x, stored["mean"], stored["variance"], (), (x.ndim - 1,))
    centre, variance = x.mean(others), x.var(others)
    factor = count / (count - 1) if spec.get("unbiased") else 1
    for key, value in (("mean", centre), ("variance", variance * factor)):
        stored[key][...] = stored[key] * spec["momentum"] + value * (1 - spec["momentum"])
    if "counter" in stored:
        stored["counter"][...] = np.rint(stored["counter"]) + 1
    return _normalized(call, x, centre, variance, others, (x.ndim - 1,))


def _normalized(call: Call, x: Any, centre: Any, variance: Any, over: Tuple[int, ...], own: Tuple[int, ...]) -> Result:
    """`over` are the axes of x that gave the statistics, if x gave them. Gamma and beta have x's `own` axes."""
    shape = tuple(size if axis in own else 1 for axis, size in enumerate(x.shape))
    affine = {key: call.tensors[key] for key in ("gamma", "beta") if key in call.tensors}
    gamma, beta = (affine[key].reshape(shape) if key in affine else none for key, none in (("gamma", 1), ("beta", 0)))
    inverse = 1 / np.sqrt(variance + call.spec["epsilon"])
    standard = (x - centre) * inverse

    def to_inputs(gradient: Any) -> List[Any]:
        g = gradient * gamma
        if over:
            g = g - g.mean(over, keepdims=True) - standard * (g * standard).mean(over, keepdims=True)
        return [g * inverse]

    def to_tensors(gradient: Any) -> Dict[str, Any]:
        parts = {"gamma": gradient * standard, "beta": gradient}
        return {key: _summed_to(shape, parts[key]).reshape(tensor.shape) for key, tensor in affine.items()}

    return Result(standard * gamma + beta, to_inputs, to_tensors)


def _summed_to(shape: Tuple[int, ...], gradient: Any) -> Any:
    """Return the gradient of a value of this `shape` that was broadcast."""
    gradient = gradient.sum(tuple(range(gradient.ndim - len(shape))))
    return gradient.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


LAYERS: Dict[str, Callable[..., Result]] = {
    **{each.__name__: each for each in (dense, activation, dropout, reshape, transpose, rescale, crop, mean)},
    "concatenate": concatenate,
    "layer_norm": layer_norm,
    "batch_norm": batch_norm,
    "add": _of_two(np.add, lambda a, b: (1, 1)),
    "subtract": _of_two(np.subtract, lambda a, b: (1, -1)),
    "multiply": _of_two(np.multiply, lambda a, b: (b, a)),
    "maximum": _of_two(np.maximum, lambda a, b: (a >= b, a < b)),
}
TENSORS = ("kernel", "bias", "gamma", "beta", "mean", "variance", "counter")  # the keys that name a layer's tensors
