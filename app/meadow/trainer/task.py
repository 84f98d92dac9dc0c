"""Calls the user's `build_model` and `load_data`."""

import importlib.util
import inspect
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any, Dict

import numpy as np
import tensorflow as tf

from meadow.trainer.errors import Refusal


def build_user_model(folder: str, file: str, schema: Dict[str, Any]) -> Any:
    build_model = _import(folder, file).build_model
    if inspect.signature(build_model).parameters:
        model = build_model(dict(schema, input_shape=tuple(schema["input_shape"])))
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
    arrays = _by_name(_import(folder, file).load_data(path))
    place = place_of(folder, file, "load_data")
    if set(arrays) not in ({"x", "y"}, {"x_train", "y_train"}, {"x_train", "y_train", "x_test", "y_test"}):
        raise Refusal(
            f"{place}: load_data returned something that is not a data set",
            "Return (x, y), or ((x_train, y_train), (x_test, y_test)), or a dict with those names.",
        )
    for name, values in arrays.items():
        try:
            array = np.asarray(values)
            # pandas keeps text as Python objects
            np.save(str(Path(out, name)), np.array(array.tolist()) if array.dtype == object else array, False)
        except ValueError:
            raise Refusal(
                f"{place}: the {name} that load_data returned is not one array of numbers or text",
                "Give every example the same shape, and replace None.",
            ) from None


def place_of(folder: str, file: str, function: str) -> str:
    """`file:line` of a function's definition."""
    code = getattr(inspect.unwrap(getattr(_import(folder, file), function)), "__code__", None)
    if code is None or Path(folder) not in Path(code.co_filename).parents:
        return file
    return f"{Path(code.co_filename).relative_to(folder)}:{code.co_firstlineno}"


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
