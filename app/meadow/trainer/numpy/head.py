"""Runs a head's layers forwards, and their gradients backwards.

A layer's description has its `kind`, its options and its tensors. `of` lists the values that it reads, which by
default is the one before its own.
"""

from typing import Any, Dict, List, NamedTuple, Optional

import numpy as np

from meadow.trainer.numpy.description import Spec
from meadow.trainer.numpy.layers import LAYERS, TENSORS, Call, Result
from meadow.trainer.numpy.weights import Tensors, Weights


class Layer(NamedTuple):
    spec: Spec
    reads: List[int]
    tensors: Dict[str, Any]
    trainable: Dict[str, int]  # the manifest's index of each tensor that trains


class Pass(NamedTuple):
    values: List[Any]  # the inputs, then each layer's output
    results: List[Result]


class Head:
    def __init__(self, description: Spec, weights: Weights) -> None:
        self._inputs = description["inputs"]
        self._layers: List[Layer] = []
        self._trains = [False] * self._inputs  # whether a value depends on a trainable tensor
        for spec in description["layers"]:
            named = {key: spec[key] for key in TENSORS if spec.get(key) is not None}
            tensors = {key: _tensor(each, weights) for key, each in named.items()}
            trainable = {key: at for key, at in named.items() if isinstance(at, int) and at in weights.trainable}
            layer = Layer(spec, spec.get("of") or [len(self._trains) - 1], tensors, trainable)
            self._layers.append(layer)
            self._trains.append(bool(trainable) or any(self._trains[at] for at in layer.reads))

    def forward(self, inputs: List[Any], random: Optional[Any] = None) -> Pass:
        """Compute every value. With `random`, a RandomState for dropout, the layers behave as in training."""
        done = Pass([np.asarray(each, "float32") for each in inputs], [])
        for spec, reads, tensors, _ in self._layers:
            done.results.append(LAYERS[spec["kind"]](Call(spec, tensors, random), *(done.values[at] for at in reads)))
            done.values.append(np.asarray(done.results[-1].output, "float32"))
        return done

    def backward(self, done: Pass, of_values: Dict[int, Any]) -> Tensors:
        """Given the loss's gradient for some values, return it for the trainable tensors that it reaches."""
        of_values = dict(of_values)
        of_tensors: Tensors = {}
        for place in reversed(range(len(self._layers))):
            layer, result = self._layers[place], done.results[place]
            if self._inputs + place not in of_values:
                continue
            gradient = np.asarray(of_values.pop(self._inputs + place), "float32")
            own = result.to_tensors(gradient) if layer.trainable else {}
            for key, at in layer.trainable.items():
                add_to(of_tensors, at, own[key])
            if any(self._trains[at] for at in layer.reads):
                for at, each in zip(layer.reads, result.to_inputs(gradient)):
                    add_to(of_values, at, each)
        return of_tensors


def add_to(sums: Dict[Any, Any], key: Any, values: Any) -> None:
    sums[key] = sums[key] + values if key in sums else values


def _tensor(named: Any, weights: Weights) -> Any:
    return weights.tensors[named] if isinstance(named, int) else np.array(named["values"], "float32")
