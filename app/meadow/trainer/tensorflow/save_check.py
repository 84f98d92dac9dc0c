"""Saves model.keras, loads it again, and checks that it is the trained model."""

import inspect
from typing import Any, Dict, Iterator, List

import numpy as np
import tensorflow as tf

from meadow.trainer.errors import Refusal, is_disk_full, summary
from meadow.trainer.inputs import Inputs, input_scale
from meadow.trainer.tensorflow.probing import all_outputs_of, are_close
from meadow.trainer.tensorflow.saving import custom_objects, save_model, without_scaling
from meadow.trainer.tensorflow.weights import Weights

UNSAVEABLE = "unsaveable"
HINT = "Give each class of your own a get_config that returns its arguments, and let its __init__ take **kwargs."


def save_faithfully(model: Any, inputs: Inputs, schema: Dict[str, Any], path: str) -> None:
    """Save the model. Raise Refusal with the code UNSAVEABLE if the file does not load, or gives other outputs."""
    own = custom_objects(model)
    try:
        save_model(model, schema, path)
        if "<lambda>" in own:  # Keras loads a lambda only from a file that the user marks as trusted
            return
        difference = _difference(model, tf.keras.models.load_model(path, own, compile=False), inputs, schema)
    except Exception as error:  # from the user's own get_config or __init__
        if isinstance(error, (OSError, MemoryError)) or is_disk_full(error):
            raise
        cause = summary(error).split("Exception encountered: ")[-1][-300:]
        raise Refusal(f"Keras cannot save and load this model: {cause}", HINT, UNSAVEABLE) from None
    if difference:
        raise Refusal(f"Keras cannot save this model faithfully: once loaded, it {difference}", HINT, UNSAVEABLE)


def _difference(model: Any, whole: Any, inputs: Inputs, schema: Dict[str, Any]) -> str:
    """Return how the loaded model differs from `model`, or "". `whole` is the loaded one, with any scaling layers."""
    loaded = without_scaling(whole)
    trained, stored = Weights(model).all(), Weights(loaded).all()
    if sorted(each.tobytes() for each in trained) != sorted(each.tobytes() for each in stored):
        return "has other weights"
    scale = input_scale(schema)
    for arrays in _probes(inputs):
        given = inputs.arranged(arrays)
        if scale:
            raw = (arrays[0].reshape(-1, *schema["input_shape"]) * scale[1] + scale[0]).astype("float32")
            given, arrays = raw, [((raw - scale[0]) / scale[1]).astype("float32").reshape(arrays[0].shape)]
        try:
            expected, again = (all_outputs_of(model, inputs.arranged(arrays)) for _ in range(2))
        except tf.errors.InvalidArgumentError:  # an embedding takes only the first probe
            break
        for wanted, repeated, found in zip(expected, again, all_outputs_of(whole, given)):
            if are_close(repeated, wanted, model) and not are_close(found, wanted, model):
                return "gives other outputs"
    # Comparing arguments finds differences that outputs hide, as in a model that draws noise.
    return "" if _arguments(model) == _arguments(loaded) else "has other arguments"


def _probes(inputs: Inputs) -> Iterator[List[Any]]:
    random, shapes = np.random.RandomState(0), [(2, *form["shape"]) for form in inputs.forms]
    yield [random.randint(2, size=shape).astype("float32") for shape in shapes]
    for size in (1, 10):
        yield [random.normal(0, size, shape).astype("float32") for shape in shapes]


def _arguments(model: Any) -> List[Any]:
    """Return the plain values that the user's own classes keep under the names of their arguments."""
    own = [layer for layer in model._flatten_layers() if not type(layer).__module__.startswith("keras.")]
    kept = [
        (type(layer).__name__, name, getattr(layer, name, None))
        for layer in own
        for name in inspect.signature(type(layer).__init__).parameters
    ]
    return sorted(repr(each) for each in kept if each[1] != "name" and isinstance(each[2], (bool, int, float, str)))
