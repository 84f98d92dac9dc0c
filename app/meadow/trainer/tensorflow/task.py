"""Calls the user's `build_model`, which must return a Keras model."""

import inspect
import sys
from collections import defaultdict
from typing import Any, Dict

import tensorflow as tf

from meadow.trainer.errors import not_a_model
from meadow.trainer.inputs import schema_for_user
from meadow.trainer.user_task import import_task, place_of

_NAMES_AFTER_IMPORT: Dict[Any, Any] = {}


def build_user_model(folder: str, file: str, schema: Dict[str, Any]) -> Any:
    build_model = import_task(folder, file).build_model
    _restart_names(folder, file)
    model = build_model(schema_for_user(schema)) if inspect.signature(build_model).parameters else build_model()
    if not isinstance(model, tf.keras.Model):
        raise not_a_model(place_of(folder, file, "build_model"), model, "tensorflow")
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
