"""A model's weights as one flat array, in an order on which Keras 2 and Keras 3 agree.

`model.weights` will not do: Keras 2 lists a nested model's trainable tensors before its statistics, and Keras 3
goes layer by layer.
"""

from typing import Any, Dict, Iterator, List, NamedTuple, Sequence

import numpy as np
import tensorflow as tf

from meadow.trainer.manifest import WIRE_TYPE as WIRE_TYPE
from meadow.trainer.manifest import ListedWeights


class Tensor(NamedTuple):
    name: str
    kind: str  # trainable, statistic or frozen
    variable: Any


class Weights(ListedWeights):
    def __init__(self, model: Any) -> None:
        self._layers = list({id(layer): layer for layer in _walk(model)}.values())
        self.tensors = list(_tensors(model, self._layers))
        self._moving = [tensor.variable for tensor in self.tensors if tensor.kind != "frozen"]
        self._frozen = [tensor.variable for tensor in self.tensors if tensor.kind == "frozen"]
        self.manifest: List[Dict[str, Any]] = [
            {"name": tensor.name, "kind": tensor.kind, "shape": list(tensor.variable.shape)} for tensor in self.tensors
        ]

    def flat(self) -> bytes:
        return b"".join(np.asarray(variable.numpy(), WIRE_TYPE).tobytes() for variable in self._moving)

    def all(self) -> List[Any]:
        return [tensor.variable.numpy() for tensor in self.tensors]

    def set_flat(self, flat: bytes) -> None:
        ends = np.cumsum([int(np.prod(variable.shape)) for variable in self._moving])
        for variable, values in zip(self._moving, np.split(np.frombuffer(flat, WIRE_TYPE), ends[:-1])):
            variable.assign(tf.cast(values.reshape(variable.shape), variable.dtype))

    def frozen(self) -> List[Any]:
        return [variable.numpy() for variable in self._frozen]

    def set_frozen(self, arrays: Sequence[Any]) -> None:
        self._assign(self._frozen, arrays)

    def set_all(self, arrays: Sequence[Any]) -> None:
        """Set every tensor, frozen or not, from `arrays` in the manifest's order."""
        self.check_shapes(arrays)
        self._assign([tensor.variable for tensor in self.tensors], arrays)

    def check_matches(self, manifest: List[Dict[str, Any]]) -> None:
        hint = "Make build_model build the same layers on every machine and Keras version."
        for field in ("shape", "kind"):
            self._check(field, [entry[field] for entry in manifest], "the server's model", hint)

    def _assign(self, variables: Sequence[Any], arrays: Sequence[Any]) -> None:
        for variable, array in zip(variables, arrays):
            variable.assign(tf.cast(array, variable.dtype))
        for layer in self._layers:
            if hasattr(layer, "adapt") and hasattr(layer, "finalize_state"):
                layer.finalize_state()  # Normalization computes with copies of its weights


def leaf_layers(model: Any) -> List[Any]:
    """Return the innermost layers as a summary would list them: an LSTM, for example, and not its cell."""
    nested = [leaf_layers(layer) if _is_container(layer) else [layer] for layer in _sublayers(model)]
    leaves = {id(layer): layer for layers in nested for layer in layers}
    return [layer for layer in leaves.values() if not isinstance(layer, tf.keras.metrics.Metric)]


def _is_container(layer: Any) -> bool:
    is_users_own = "keras" not in type(layer).__module__
    return isinstance(layer, tf.keras.Model) or (is_users_own and bool(_sublayers(layer)))


def _sublayers(layer: Any) -> List[Any]:
    return list(layer._flatten_layers(include_self=False, recursive=False))


def _walk(layer: Any) -> Iterator[Any]:
    yield layer
    for child in _sublayers(layer):
        if not isinstance(child, tf.keras.metrics.Metric):  # in Keras 2, a metric is a layer
            yield from _walk(child)


def _tensors(model: Any, layers: List[Any]) -> Iterator[Tensor]:
    trainable = {id(variable) for variable in model.trainable_weights}
    seen = set()
    for layer in layers:
        inherited = {id(variable) for child in _sublayers(layer) for variable in child.weights}
        for variable in layer.weights:
            if id(variable) in inherited or id(variable) in seen:
                continue
            seen.add(id(variable))
            if id(variable) in trainable:
                kind = "trainable"
            elif layer.trainable and not hasattr(layer, "adapt") and tf.as_dtype(variable.dtype).is_floating:
                kind = "statistic"
            else:
                kind = "frozen"
            yield Tensor(f"{layer.name}/{variable.name.split('/')[-1].split(':')[0]}", kind, variable)
