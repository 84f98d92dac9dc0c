"""Saves a .keras file, and finds the user's own code that it refers to."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from meadow.export.runtimes import picked
from meadow.export.source_model import SourceModel
from meadow.trainer.errors import Refusal, summary
from meadow.trainer.tensorflow.saving import SCHEMA, custom_objects, save_model, with_scaling

SCORED = "meadow_anomaly_detector"  # the name of the model around an autoencoder


def to_keras(subject: SourceModel, path: Path) -> None:
    own = custom_objects(subject.model)
    for layer in subject.model._flatten_layers():
        if not isinstance(layer, tf.keras.Model):
            _require_loadable(layer, own)
    if subject.graph.threshold is None:
        save_model(subject.model, subject.schema, str(path))
        return
    _with_score(subject).save(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(SCHEMA, json.dumps(subject.schema | {"threshold": subject.graph.threshold}, indent=2))


def keras_facts(subject: SourceModel) -> dict[str, Any]:
    """Return what meadow.json must say of a Keras model with several outputs: each one's key or index."""
    if subject.graph.threshold is not None:
        return {"output_keys": [0, 1], "arrangement": 0}
    return {"output_keys": subject.keys} if subject.keys else {}


def without_score(model: Any) -> Any:
    """Return the autoencoder inside an exported anomaly detector, without its scaling. Any other model is returned."""
    return model.layers[-1] if model.name == SCORED else model


def _with_score(subject: SourceModel) -> Any:
    """Return a model from raw input to score and verdict, in Keras's own operations, so that plain Keras loads it."""
    ops, model = tf.keras.ops, subject.model
    if (whole := with_scaling(model, subject.schema)) is model:
        raw = scaled = tf.keras.Input(subject.graph.inputs[0]["shape"], name=subject.graph.inputs[0]["name"])
    else:
        raw, scaled = whole.input, whole.layers[-2].output
    flat = (-1, math.prod(scaled.shape[1:]))
    [rebuilt] = picked(model(subject.inputs.arranged([scaled])), subject.keys)
    errors = ops.reshape(rebuilt, flat) - ops.reshape(scaled, flat)
    score = ops.mean(ops.square(errors), axis=1, keepdims=True)
    return tf.keras.Model(raw, [score, ops.cast(score > subject.graph.threshold, "float32")], name=SCORED)


def _require_loadable(layer: Any, own: dict[str, Any]) -> None:
    try:
        tf.keras.utils.deserialize_keras_object(tf.keras.utils.serialize_keras_object(layer), own)
    except Exception as error:  # from the user's own get_config or __init__
        is_lambda = isinstance(layer, tf.keras.layers.Lambda)
        reason = "Keras does not load a Python lambda" if is_lambda else summary(error)
        hint = "Write it as a Layer class with get_config, or choose another format."
        problem = f"keras cannot express the layer {layer.name!r} ({type(layer).__name__}): {reason}"
        raise Refusal(problem, hint) from None
