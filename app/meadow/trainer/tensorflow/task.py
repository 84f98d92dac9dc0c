"""Calls the user's `build_model` and `load_data`."""

import importlib.util
import inspect
import sys
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any, Dict

import numpy as np
import tensorflow as tf

from meadow.trainer.errors import Refusal
from meadow.trainer.tensorflow.tf_data import read_tf_data

_NAMES_AFTER_IMPORT: Dict[Any, Any] = {}


def build_user_model(folder: str, file: str, schema: Dict[str, Any]) -> Any:
    build_model = _import(folder, file).build_model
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


def save_user_data(folder: str, file: str, path: str, out: str) -> None:
    """Writes what `load_data(path)` returns as .npy files, named as in an NPZ data set."""
    place = place_of(folder, file, "load_data")
    arrays = _by_name(read_tf_data(_import(folder, file).load_data(path), place))
    if set(arrays) not in ({"x", "y"}, {"x_train", "y_train"}, {"x_train", "y_train", "x_test", "y_test"}):
        raise Refusal(
            f"{place}: load_data returned something that is not a data set",
            "Return (x, y), or ((x_train, y_train), (x_test, y_test)), or a dict with those names. "
            "A tf.data set can stand for each pair.",
        )
    for name, values in arrays.items():
        try:
            np.save(str(Path(out, name)), _as_array(values), False)
        except ValueError:
            raise Refusal(
                f"{place}: the {name} that load_data returned is not one array of numbers or text",
                "Give every example the same shape, and replace None. Give several inputs as a dictionary by name.",
            ) from None


def place_of(folder: str, file: str, function: str) -> str:
    """`file:line` of a function's definition."""
    code = getattr(inspect.unwrap(getattr(_import(folder, file), function)), "__code__", None)
    if code is None or Path(folder) not in Path(code.co_filename).parents:
        return file
    return f"{Path(code.co_filename).relative_to(folder)}:{code.co_firstlineno}"


def _restart_names(folder: str, file: str) -> None:
    """Keras 3 numbers unnamed metrics, so the server's second build would have an `auc_1` for the devices' `auc`."""
    state = sys.modules.get("keras.src.backend.common.global_state")
    if state:
        used = state.get_global_attribute("object_name_uids", defaultdict(int))
        state.set_global_attribute(
            "object_name_uids", _NAMES_AFTER_IMPORT.setdefault((folder, file), used.copy()).copy()
        )


def _as_array(values: Any) -> Any:
    """A dictionary is several inputs. They become the fields of one array, so that a row is still one example."""
    if isinstance(values, dict):
        inputs = {str(name): _as_array(each) for name, each in values.items()}
        if len({len(each) for each in inputs.values()}) != 1:
            raise ValueError
        first = next(iter(inputs.values()))
        joined = np.empty(len(first), [(name, each.dtype, each.shape[1:]) for name, each in inputs.items()])
        for name, each in inputs.items():
            joined[name] = each
        return joined if len(inputs) > 1 else first
    array = np.asarray(values)
    return np.array(array.tolist()) if array.dtype == object else array  # pandas keeps text as Python objects


def _by_name(loaded: Any) -> Dict[str, Any]:
    if hasattr(loaded, "keys"):
        return dict(loaded)
    if not isinstance(loaded, (tuple, list)) or len(loaded) != 2:
        return {}
    if all(isinstance(part, (tuple, list)) and len(part) == 2 for part in loaded):
        (x_train, y_train), (x_test, y_test) = loaded
        return {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test}
    return {"x": loaded[0], "y": loaded[1]}


@lru_cache(maxsize=None)
def _import(folder: str, file: str) -> Any:
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True  # the folder may be a run's inputs
    spec: Any = importlib.util.spec_from_file_location(Path(file).stem, str(Path(folder, file)))
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    spec.loader.exec_module(module)
    return module
