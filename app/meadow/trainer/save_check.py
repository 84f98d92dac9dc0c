"""Saves model.keras, loads it again, and checks that it is the trained model."""

from typing import Any, Dict

import numpy as np
import tensorflow as tf

from meadow.trainer.errors import Refusal, is_disk_full, summary
from meadow.trainer.inputs import Inputs
from meadow.trainer.probing import probe_batch
from meadow.trainer.saving import custom_objects, save_model, without_scaling
from meadow.trainer.weights import Weights

UNSAVEABLE = "unsaveable"
HINT = "Give each class of your own a get_config that returns its arguments, and let its __init__ take **kwargs."


def save_faithfully(model: Any, inputs: Inputs, schema: Dict[str, Any], path: str) -> None:
    """Raises Refusal with the code UNSAVEABLE if the file is of no use, or would give other answers."""
    own = custom_objects(model)
    try:
        save_model(model, schema, path)
        if "<lambda>" in own:  # Keras loads that only if the user tells it to trust the file
            return
        loaded = without_scaling(tf.keras.models.load_model(path, own, compile=False))
        difference = _difference(model, loaded, inputs)
    except Exception as error:  # from the user's own get_config or __init__
        if isinstance(error, (OSError, MemoryError)) or is_disk_full(error):
            raise
        cause = summary(error).split("Exception encountered: ")[-1][-300:]
        raise Refusal(f"Keras cannot save and load this model: {cause}", HINT, UNSAVEABLE) from None
    if difference:
        raise Refusal(f"Keras cannot save this model faithfully: once loaded, it {difference}", HINT, UNSAVEABLE)


def _difference(model: Any, loaded: Any, inputs: Inputs) -> str:
    batch = tf.nest.map_structure(tf.constant, probe_batch(inputs))
    first, second, found = (np.asarray(each(batch, training=False), "float32") for each in (model, model, loaded))
    trained, stored = Weights(model).all(), Weights(loaded).all()
    if sorted(each.tobytes() for each in trained) != sorted(each.tobytes() for each in stored):
        return "has other weights"
    is_random = not np.allclose(first, second, equal_nan=True)
    tolerance = 1e-4 * np.abs(np.nan_to_num(first)).max()
    is_same = found.shape == first.shape and (is_random or np.allclose(found, first, 0, tolerance, equal_nan=True))
    return "" if is_same else "gives other outputs"
