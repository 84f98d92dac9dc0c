"""Learns what a model does by running it and watching its layers."""

from contextlib import ExitStack
from typing import Any, Callable, Dict, List, Optional, Tuple
from unittest import mock

import numpy as np
import tensorflow as tf

from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import Inputs
from meadow.trainer.rounding import are_within_rounding
from meadow.trainer.scaling_probe import SMALL, WHITE, rescales
from meadow.trainer.scaling_probe import probe_batch as probe_batch
from meadow.trainer.tensorflow.patching import replaced
from meadow.trainer.tensorflow.weights import leaf_layers

TOLERANCE = 0.02  # a GPU may compute with ten bits of precision

Call = Tuple[Any, Any, Any]  # a layer, its first input and its first output


def scaled_by_model(model: Any, inputs: Inputs, is_table: bool) -> List[int]:
    """Return the indices of the inputs that the model rescales before its first weights, or that a layer needs raw."""
    places = [at for at, form in enumerate(inputs.forms) if is_table or form["divide_by"] != 1]
    if not places:
        return []
    black, own = _calls(model, inputs.filled()), []
    for place in places:
        try:
            white = _calls(model, inputs.filled(place, WHITE))
        except tf.errors.InvalidArgumentError:  # an embedding has no row for white
            continue
        own += [place] if _rescales(black, white, is_table) or (not is_table and _needs_raw(black, white)) else []
    return own


def expects_eight_bits(model: Any, inputs: Inputs) -> bool:
    """Whether a model that scales its images is made for a white of 255, and not of 65,535."""
    reaching = _reaching_weights(_calls(model, inputs.filled(0, WHITE * 257)))
    is_adapted = any(type(layer).__name__ == "Normalization" and layer.weights for layer in leaf_layers(model))
    return bool(reaching and not is_adapted and np.abs(reaching[0]).max() > SMALL)


def changes_its_input(model: Any, inputs: Inputs) -> bool:
    """Whether the values that reach the model's first weights are not those that it was given."""
    try:
        return _rescales(_calls(model, inputs.filled()), _calls(model, inputs.filled(0, WHITE)), True)
    except tf.errors.InvalidArgumentError:  # an embedding has no row for white
        return False


def rescales_its_output(model: Any, inputs: Inputs) -> bool:
    """Whether the model changes the values that come from its last weights and their activation."""
    outputs: List[Any] = []
    calls = _calls(model, probe_batch(inputs), outputs)
    kinds = (tf.keras.layers.Activation, tf.keras.layers.ReLU, tf.keras.layers.LeakyReLU)
    learnt = [
        out for layer, _, out in calls if isinstance(layer, kinds) or (layer.weights and not hasattr(layer, "adapt"))
    ]
    return bool(learnt) and not np.isin(outputs[0], np.asarray(learnt[-1], "float32")).all()


def last_operation(model: Any, inputs: Inputs) -> str:
    """Return the type of the last operation that changes the output's values, such as Sigmoid."""
    return last_operations(model, inputs, tf.nest.flatten)[0]


def last_operations(model: Any, inputs: Inputs, ordered: Callable[[Any], List[Any]]) -> List[str]:
    """Return the `last_operation` of each output that `ordered` lists."""
    batch = tf.nest.map_structure(tf.constant, inputs.filled())
    function = tf.function(lambda x: ordered(model(x, training=False))).get_concrete_function(batch)
    return [_last_change(output.op) for output in function.outputs]


def _last_change(operation: Any) -> str:
    while operation.type in ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "Transpose", "StridedSlice"):
        operation = operation.inputs[0].op
    return str(operation.type)


def adds_its_own_loss(model: Any, inputs: Inputs) -> bool:
    """Whether running the model calls `add_loss` for anything but a regularizer."""
    add_loss, callers = tf.keras.layers.Layer.add_loss, []

    def watch(layer: Any, loss: Any, **options: Any) -> None:
        callers.append(layer)
        add_loss(layer, loss, **options)

    with mock.patch.object(tf.keras.layers.Layer, "add_loss", watch):
        model(tf.nest.map_structure(tf.constant, inputs.filled()), training=False)
    return any(layer.activity_regularizer is None for layer in callers)


def outputs_of(model: Any, batch: Any) -> Any:
    """Return the model's output. Several are joined into one row for each example."""
    outputs = all_outputs_of(model, batch)
    return outputs[0] if len(outputs) == 1 else np.concatenate([each.reshape(len(each), -1) for each in outputs], 1)


def all_outputs_of(model: Any, batch: Any) -> List[Any]:
    outputs = model(tf.nest.map_structure(tf.constant, batch), training=False)
    return [np.asarray(each, "float32") for each in tf.nest.flatten(outputs)]


def are_close(found: Any, expected: Any, model: Any) -> bool:
    """Whether two outputs differ by no more than the model's rounding explains."""
    is_coarse = any("16" in str(layer.compute_dtype) for layer in model._flatten_layers())
    return are_within_rounding(found, expected, is_coarse)


def has_diverged(model: Any, inputs: Inputs) -> bool:
    """Whether the model gives NaN for every probe. A sound model may for one, if it divides by its input."""
    probes = (inputs.filled(), probe_batch(inputs), inputs.filled(0, 1))
    return all(np.isnan(outputs_of(model, probe)).any() for probe in probes)


def _rescales(for_black: List[Call], for_white: List[Call], is_table: bool) -> bool:
    return rescales(_reaching_weights(for_black), _reaching_weights(for_white), is_table)


def _needs_raw(for_black: List[Call], for_white: List[Call]) -> bool:
    """Whether an augmentation layer shifts pixels on a scale of 0 to 255, which would swamp pixels of 0 to 1.

    RandomContrast has such a range, but only clips to it.
    """
    return any(
        max(getattr(layer, "value_range", None) or getattr(layer, "_value_range", None) or [0]) > SMALL
        and type(layer).__name__ != "RandomContrast"
        and not np.array_equal(black, white)
        for (layer, black, _), (_, white, _) in zip(for_black, for_white)
    )


def fingerprint(model: Any, inputs: Inputs) -> Dict[str, List[float]]:
    """Return the norm and a random projection of each layer's output, for a fixed input."""
    prints: Dict[str, List[float]] = {}
    for layer, _, output in _calls(model, probe_batch(inputs)):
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


def _reaching_weights(calls: List[Call]) -> List[Any]:
    return [np.asarray(given, "float32") for layer, given, _ in calls if layer.weights and not hasattr(layer, "adapt")]


def _calls(model: Any, batch: Any, outputs: Optional[List[Any]] = None) -> List[Call]:
    """Run the model, and return each layer's call. The model's own outputs are added to `outputs`."""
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

    with ExitStack() as stack:
        for layer in leaf_layers(model):
            stack.enter_context(replaced(vars(layer), {"call": watched(layer)}))
        found = all_outputs_of(model, batch)
    if outputs is not None:
        outputs += found
    return calls
