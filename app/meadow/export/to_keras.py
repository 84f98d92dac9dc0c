"""Saves a .keras file, and finds the user's own code that it refers to."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from meadow.export.source_model import SourceModel
from meadow.trainer.errors import Refusal, summary
from meadow.trainer.tensorflow.saving import custom_objects, save_model

__all__ = ["custom_objects", "to_keras"]


def to_keras(subject: SourceModel, path: Path) -> None:
    own = custom_objects(subject.model)
    for layer in subject.model._flatten_layers():
        if not isinstance(layer, tf.keras.Model):
            _require_loadable(layer, own)
    save_model(subject.model, subject.schema, str(path))


def _require_loadable(layer: Any, own: dict[str, Any]) -> None:
    try:
        tf.keras.utils.deserialize_keras_object(tf.keras.utils.serialize_keras_object(layer), own)
    except Exception as error:  # from the user's own get_config or __init__
        is_lambda = isinstance(layer, tf.keras.layers.Lambda)
        reason = "Keras does not load a Python lambda" if is_lambda else summary(error)
        hint = "Write it as a Layer class with get_config, or choose another format."
        problem = f"keras cannot express the layer {layer.name!r} ({type(layer).__name__}): {reason}"
        raise Refusal(problem, hint) from None
