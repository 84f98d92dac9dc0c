"""Learns what a model does by running it and watching its layers."""

from contextlib import contextmanager
from typing import Any, Callable, Dict, Iterator, List, Tuple

import numpy as np
import tensorflow as tf

from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import Inputs
from meadow.trainer.weights import leaf_layers

WHITE = 255.0
SMALL = 16.0  # white, rescaled, is below this; and black, less a mean pixel, is above it
TOLERANCE = 0.02  # a GPU may compute with ten bits of precision

Call = Tuple[Any, Any, Any]  # a layer, its first input and its first output


def scaled_by_model(model: Any, inputs: Inputs, is_table: bool) -> List[int]:
    """The inputs that the model rescales before its first layer with weights, whichever way it does that."""
    places = [at for at, form in enumerate(inputs.forms) if is_table or form["divide_by"] != 1]
    if not places:
        return []
    for_black, own = _reaching_weights(model, inputs.filled()), []
    for place in places:
        for_white = _reaching_weights(model, inputs.filled(place, WHITE))
        pairs = [pair for pair in zip(for_black, for_white) if not np.array_equal(*pair)]
        if not pairs:
            continue
        black, white = pairs[0]
        changed = black != white
        if is_table:
            rescales = not (np.allclose(black[changed], 0) and np.allclose(white[changed], WHITE))
        else:
            rescales = np.abs(white[changed]).max() < SMALL or np.abs(black[changed]).max() > SMALL
        own += [place] if rescales else []
    return own


def fingerprint(model: Any, inputs: Inputs) -> Dict[str, List[float]]:
    """For each layer, two figures of its output for a fixed input."""
    random = np.random.RandomState(0)
    batch = inputs.arranged([random.randint(2, size=(2, *form["shape"])).astype("float32") for form in inputs.forms])
    prints: Dict[str, List[float]] = {}
    for layer, _, output in _calls(model, batch):
        values = np.nan_to_num(np.asarray(output, "float32")).ravel().astype("float64")
        signs = np.random.RandomState(0).choice([-1, 1], len(values))
        prints.setdefault(layer.name, [float(np.linalg.norm(values)), float(values @ signs)])
    return prints


def require_same(ours: Dict[str, List[float]], servers: Dict[str, List[float]]) -> None:
    for name, (size, projection) in ours.items():
        if not np.allclose([size, projection], servers.get(name, [size, projection]), 0, TOLERANCE * size + 1e-6):
            raise Refusal(
                f"the layer {name!r} computes other values on TensorFlow {tf.__version__} than on the server",
                "Use another layer there, or build the model in a task.py.",
            )


def _reaching_weights(model: Any, batch: Any) -> List[Any]:
    calls = _calls(model, batch)
    return [np.asarray(given, "float32") for layer, given, _ in calls if layer.weights and not hasattr(layer, "adapt")]


def _calls(model: Any, batch: Any) -> List[Call]:
    calls: List[Call] = []

    def watched(layer: Any) -> Callable[..., Any]:
        call = layer.call

        def watch(*arguments: Any, **options: Any) -> Any:
            output = call(*arguments, **options)
            given = [each for each in tf.nest.flatten([arguments, options]) if tf.is_tensor(each)]
            if given and tf.executing_eagerly():
                calls.append((layer, given[0], tf.nest.flatten(output)[0]))
            return output

        return watch

    with _replacing_calls({layer: watched(layer) for layer in leaf_layers(model)}):
        model(tf.nest.map_structure(tf.constant, batch), training=False)
    return calls


@contextmanager
def _replacing_calls(calls: Dict[Any, Callable[..., Any]]) -> Iterator[None]:
    before = {layer: vars(layer).get("call") for layer in calls}
    for layer, call in calls.items():
        vars(layer)["call"] = call  # not by setattr, which Keras tracks
    try:
        yield
    finally:
        for layer, own in before.items():
            del vars(layer)["call"]
            if own:
                vars(layer)["call"] = own
