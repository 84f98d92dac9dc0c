"""Turns the recorded calls of a head into the layers of a light model."""

from collections.abc import Callable
from typing import Any

import torch

from meadow.export.pytorch.light.functions import ACTIVATIONS, COPYING, RESHAPING, bound
from meadow.export.pytorch.light.split import Split
from meadow.trainer.numpy.description import Spec, not_light
from meadow.trainer.pytorch.front.arguments import Ref, Weight, for_size, mapped

MOST_WRITTEN = 250_000  # values of a frozen tensor behind the front, which the description holds as text


class Inexpressible(Exception):
    """The NumPy backend has no layer for a call, or none with its options."""


class Layers:
    def __init__(self, split: Split, inputs: list[Ref], manifest: list[dict[str, Any]]) -> None:
        """Describe every call between the `inputs` and the outputs. Raise Refusal if one has no layer."""
        self.specs: list[Spec] = []
        self._split, self._inputs = split, len(inputs)
        self._values = {ref: at for at, ref in enumerate(inputs)}
        self._places = {entry["name"]: at for at, entry in enumerate(manifest) if entry["kind"] != "frozen"}
        self._trainable = {entry["name"] for entry in manifest if entry["kind"] == "trainable"}
        for number in split.graph.needed_for(split.outputs, inputs):
            self._number, self._call = number, split.graph.calls[number]
            try:
                self._values[Ref(number, 0)] = self._translate()
            except Inexpressible:
                raise self._refusal() from None
        self.outputs = [self._values[ref] for ref in split.outputs]

    def as_rows(self, value: int, units: int) -> int:
        """Add a layer that gives a value rows of this many units, and return its own value."""
        return self._add("reshape", value, shape=[-1, units])

    def _translate(self) -> int:
        call, graph = self._call, self._split.graph
        forms = [*call.outputs, *map(graph.output, call.refs)]
        _require(len(call.outputs) == 1 and all(each.batch_axis == 0 and each.dtype == torch.float32 for each in forms))
        _require(self._number not in self._split.without_gradient or self._number not in self._split.head)
        name = call.short_name.strip("_")
        if name in RESHAPING + COPYING:
            return self._reshaped(self._values[call.refs[0]])
        if name in ACTIVATIONS:
            function, defaults = ACTIVATIONS[name]
            x, *options = bound(call, input=None, **defaults)
            _require(options == list(defaults.values()))
            return self._add("activation", x, function=function)
        _require(name in TRANSLATIONS)
        return TRANSLATIONS[name](self)

    def _linear(self) -> int:
        x, kernel, bias = bound(self._call, input=None, weight=None, bias=None)
        return self._add("dense", x, kernel=self._tensor(kernel), bias=self._tensor(bias), transposed=True)

    def _dropout(self) -> int:
        x, rate, training = bound(self._call, input=None, p=0.5, training=True)
        in_eval = bound(self._split.in_eval.calls[self._number], input=None, p=0.5, training=True)[2]
        if rate and in_eval:
            raise not_light("it applies dropout in eval mode too", "Give F.dropout `training=self.training`.")
        _require(self._call.name == "torch.nn.functional.dropout")
        return self._add("dropout", x, rate=rate) if training else self._values[x]

    def _sloped(self) -> int:
        name = self._call.short_name.strip("_")
        x, alpha = bound(self._call, input=None, **({"alpha": 1.0} if name == "elu" else {"negative_slope": 0.01}))
        return self._add("activation", x, function=name, alpha=alpha)

    def _gelu(self) -> int:
        x, approximate = bound(self._call, input=None, approximate="none")
        return self._add("activation", x, function="gelu_tanh" if approximate == "tanh" else "gelu")

    def _softmax(self) -> int:
        x, axis = bound(self._call, input=None, dim=None)
        _require(axis in (-1, self._rank - 1) or (axis is None and self._rank == 2))
        return self._add("activation", x, function=self._call.short_name)

    def _layer_norm(self) -> int:
        x, shape, gamma, beta, eps = bound(
            self._call, input=None, normalized_shape=(), weight=None, bias=None, eps=1e-5
        )
        axes = list(range(self._rank - len(shape), self._rank))
        return self._add("layer_norm", x, axes=axes, epsilon=eps, gamma=self._tensor(gamma), beta=self._tensor(beta))

    def _batch_norm(self) -> int:
        names = dict.fromkeys(("input", "running_mean", "running_var", "weight", "bias", "training", "momentum", "eps"))
        x, *tensors, training, momentum, eps = bound(self._call, **names)
        _require(self._rank == 2 and isinstance(tensors[0], Weight) and self._call.name.startswith("torch.nn."))
        named = dict(zip(("mean", "variance", "gamma", "beta"), map(self._tensor, tensors), strict=True))
        counter = self._places.get(tensors[0].name.replace("running_mean", "num_batches_tracked"))
        options = {"epsilon": eps, "momentum": 1 - momentum, "unbiased": True, "frozen": not training}
        return self._add("batch_norm", x, **named, **options, counter=counter)

    def _transposed(self) -> int:
        sizes = list(range(2, 2 + self._rank))  # each axis is known by its size
        args, kwargs = mapped(lambda leaf: torch.empty(sizes) if isinstance(leaf, Ref) else leaf, self._call.arguments)
        axes = [size - 2 for size in self._call.function(*args, **kwargs).shape]
        return self._add("transpose", self._call.refs[0], axes=axes)

    def _indexed(self) -> int:
        x, index = self._call.arguments[0]
        parts = [each for each in (index if isinstance(index, tuple) else (index,)) if each is not None]
        shape, value = self._split.graph.output(x).form(1).shape, self._values[x]
        _require(all(each is Ellipsis or type(each) in (int, slice) for each in parts))
        if Ellipsis in parts:
            at = parts.index(Ellipsis)
            parts[at : at + 1] = [slice(None)] * (len(shape) - len(parts) + 1)
        _require(parts[:1] in ([], [slice(None)]))
        for axis, part in enumerate(parts[1:], 1):
            kept = range(shape[axis])[part if isinstance(part, slice) else slice(part, part + 1 or None)]
            _require(kept.step == 1)
            value = self._add("crop", value, axis=axis, start=kept.start, stop=kept.stop)
        return self._reshaped(value)

    def _mean(self) -> int:
        x, axes = bound(self._call, input=None, dim=None)
        rank = len(self._split.graph.output(x).shape)
        axes = [axis % rank for axis in (axes if isinstance(axes, list | tuple) else [axes])]
        return self._reshaped(self._add("mean", x, axes=axes))

    def _pooled(self) -> int:
        _require(set(self._call.outputs[0].shape[2:]) == {1})
        return self._add("mean", self._call.refs[0], axes=list(range(2, self._rank)), keep=True)

    def _joined(self) -> int:
        parts, axis = bound(self._call, tensors=(), dim=0)
        return self._add("concatenate", *parts, axis=axis % self._rank)

    def _arithmetic(self) -> int:
        name = self._call.short_name.strip("_")
        a, b, alpha = bound(self._call, input=None, other=None, alpha=1)
        _require(alpha == 1 and "rounding_mode" not in self._call.arguments[1])
        a, b, name = (b, a, name[1:]) if name[0] == "r" else (a, b, name)
        if isinstance(a, Ref) and isinstance(b, Ref):
            _require(name != "div")
            return self._add({"sub": "subtract", "mul": "multiply", "max": "maximum"}.get(name, name), a, b)
        x, other = (a, b) if isinstance(a, Ref) else (b, a)
        _require(not (isinstance(other, Weight) and other.name in self._trainable) and name[:3] != "max")
        _require(isinstance(other, Weight | torch.Tensor | int | float) and (name != "div" or x is a))
        values = torch.as_tensor(for_size(other, 1)).detach().double()
        sign = -1 if x is b else 1
        scale, offset = {"add": (1, values), "sub": (sign, -sign * values), "mul": (values, 0)}.get(
            name, (1 / values, 0)
        )
        return self._add("rescale", x, scale=torch.as_tensor(scale).tolist(), offset=torch.as_tensor(offset).tolist())

    @property
    def _rank(self) -> int:
        return len(self._call.outputs[0].shape)

    def _reshaped(self, value: int) -> int:
        return self._add("reshape", value, shape=list(self._call.outputs[0].shape[1:]))

    def _add(self, kind: str, *sources: Any, **options: Any) -> int:
        """Add a layer of these Refs or values, and return its own value."""
        _require(all(isinstance(each, Ref | int) for each in sources))
        reads = [self._values[each] if isinstance(each, Ref) else each for each in sources]
        self.specs.append({"kind": kind, "of": reads, **options})
        return self._inputs + len(self.specs) - 1

    def _tensor(self, leaf: Any) -> Any:
        if leaf is None:
            return None
        _require(isinstance(leaf, Weight))
        if leaf.name in self._places:
            return self._places[leaf.name]
        _require(leaf.tensor.numel() <= MOST_WRITTEN)
        return {"values": leaf.tensor.tolist()}

    def _refusal(self) -> Exception:
        name, why = self._call.short_name, self._split.head.get(self._number)
        reason = f"NumPy has no layer for this call of {name}, and it cannot be part of the frozen front"
        fix = "Keep the head to the layers that docs/pytorch-fine-tuning.md lists."
        return not_light(f"{reason}, since {why}", f"{why.hint} {fix}") if why else not_light(reason, fix)


TRANSLATIONS: dict[str, Callable[[Layers], int]] = {
    "linear": Layers._linear,
    "dropout": Layers._dropout,
    "gelu": Layers._gelu,
    "layer_norm": Layers._layer_norm,
    "batch_norm": Layers._batch_norm,
    "getitem": Layers._indexed,
    "mean": Layers._mean,
    **dict.fromkeys(("elu", "leaky_relu"), Layers._sloped),
    **dict.fromkeys(("softmax", "log_softmax"), Layers._softmax),
    **dict.fromkeys(("permute", "transpose", "movedim"), Layers._transposed),
    **dict.fromkeys(("adaptive_avg_pool1d", "adaptive_avg_pool2d"), Layers._pooled),
    **dict.fromkeys(("cat", "concat"), Layers._joined),
    **dict.fromkeys(("add", "radd", "sub", "rsub", "mul", "rmul", "div", "max", "maximum"), Layers._arithmetic),
}


def _require(condition: Any) -> None:
    if not condition:
        raise Inexpressible
