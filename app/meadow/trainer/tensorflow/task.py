"""Calls the user's `build_model`, which must return a Keras model."""

import inspect
import sys
from collections import defaultdict
from typing import Any, Dict

import tensorflow as tf

from meadow.trainer.errors import Refusal
from meadow.trainer.user_task import import_task, place_of

_NAMES_AFTER_IMPORT: Dict[Any, Any] = {}


def build_user_model(folder: str, file: str, schema: Dict[str, Any]) -> Any:
    build_model = import_task(folder, file).build_model
    _restart_names(folder, file)
    if inspect.signature(build_model).parameters:
        given = dict(schema, input_shape=tuple(schema["input_shape"]))
        if 0 in schema.get("scaled_by_model", ()) and schema["eight_bit_images"]:
            given["divide_by"] = 255  # as it was when the model was found to divide by it
        if 0 in schema.get("scaled_by_model", ()) and schema.get("sixteen_bit_images"):
            given["divide_by"] = 65535
        model = build_model(given)
    else:
        model = build_model()
    if not isinstance(model, tf.keras.Model):
        raise Refusal(
            f"{place_of(folder, file, 'build_model')}: build_model returned {type(model).__name__}, not a Keras model",
            "End it with `return model`.",
        )
    return model


def _restart_names(folder: str, file: str) -> None:
    """Reset Keras 3's name counters to where they stood after the user's file was imported.

    Keras 3 numbers unnamed metrics, so the server's second build would have an `auc_1` for the devices' `auc`.
    """
    state = sys.modules.get("keras.src.backend.common.global_state")
    if state:
        used = state.get_global_attribute("object_name_uids", defaultdict(int))
        state.set_global_attribute(
            "object_name_uids", _NAMES_AFTER_IMPORT.setdefault((folder, file), used.copy()).copy()
        )
