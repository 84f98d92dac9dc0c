"""Imports the user's task.py, calls its `load_data`, and saves the arrays."""

import importlib.util
import inspect
import os
import sys
from abc import ABC, abstractmethod
from functools import lru_cache
from pathlib import Path
from typing import Any, Callable, Dict, Optional

import numpy as np

from meadow.trainer.errors import Refusal

MOST_BYTES_UNCOUNTED = 1 << 30  # the limit for a data set of unknown length, which may have no end
MOST_EXAMPLES = 20_000_000
FROM_DATASET = "from_dataset.json"  # lies beside arrays that must reach the model as they are

# The targets may be absent, as they are for anomalies. Whether the job needs them is checked later.
DATA_SETS = [
    {*inputs, *targets}
    for inputs, choices in (
        (["x"], [[], ["y"]]),
        (["x_train"], [[], ["y_train"]]),
        (["x_train", "x_test"], [[], ["y_train"], ["y_test"], ["y_train", "y_test"]]),
    )
    for targets in choices
]


class Streamed(ABC):
    """Data that a backend writes itself, since it may not fit in memory."""

    @abstractmethod
    def save(self, out: Path) -> None:
        """Write .npy files in the folder `out`, named as in an NPZ data set."""


@lru_cache(maxsize=None)
def import_task(folder: str, file: str) -> Any:
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True  # the folder may be a run's inputs
    spec: Any = importlib.util.spec_from_file_location(Path(file).stem, str(Path(folder, file)))
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    spec.loader.exec_module(module)
    return module


def import_afresh(folder: str, file: str) -> Any:
    """Run the file and the modules beside it again. Later imports still get those of the first time."""

    def own_modules() -> Dict[str, Any]:
        files = {name: getattr(each, "__dict__", {}).get("__file__") for name, each in list(sys.modules.items())}
        return {name: sys.modules[name] for name, path in files.items() if str(path).startswith(folder + os.sep)}

    first = own_modules()
    for name in first:
        del sys.modules[name]
    try:
        return import_task.__wrapped__(folder, file)
    finally:
        sys.modules.update(first)


def save_user_data(
    folder: str, file: str, path: str, out: str, read_datasets: Optional[Callable[[Any, str], Any]] = None
) -> None:
    """Write what `load_data(path)` returns as .npy files, named as in an NPZ data set.

    `read_datasets` is the backend's method of that name.
    """
    place = place_of(folder, file, "load_data")
    loaded = import_task(folder, file).load_data(path)
    loaded = read_datasets(loaded, place) if read_datasets else loaded
    if isinstance(loaded, Streamed):
        loaded.save(Path(out))
        return
    arrays = by_name(loaded)
    arrays = {name: each for name, each in arrays.items() if each is not None or not str(name).startswith("y")}
    if set(arrays) not in DATA_SETS:
        raise Refusal(
            f"{place}: load_data returned something that is not a data set",
            "Return (x, y), or ((x_train, y_train), (x_test, y_test)), or a dict with those names. "
            "A Dataset of the run's framework can stand for each pair. For anomalies, x alone is enough.",
        )
    for name, values in arrays.items():
        try:
            np.save(str(Path(out, name)), _as_array(values), False)
        except ValueError:
            raise Refusal(
                f"{place}: the {name} that load_data returned is not one array of numbers or text",
                "Give every example the same shape, and replace None. "
                "Give several inputs or targets as a dictionary by name, with arrays of one length.",
            ) from None


def place_of(folder: str, file: str, function: str) -> str:
    """Return the `file:line` where the user's function is defined."""
    code = getattr(inspect.unwrap(getattr(import_task(folder, file), function)), "__code__", None)
    if code is None or Path(folder) not in Path(code.co_filename).parents:
        return file
    return f"{Path(code.co_filename).relative_to(folder)}:{code.co_firstlineno}"


def _as_array(values: Any) -> Any:
    """Return one array. A dictionary of inputs or targets becomes its fields, so that a row is still one example."""
    if isinstance(values, dict):
        inputs = {str(name): _as_array(each) for name, each in values.items()}
        if len({each.shape[:1] for each in inputs.values()}) != 1 or not all(each.ndim for each in inputs.values()):
            raise ValueError
        first = next(iter(inputs.values()))
        joined = np.empty(len(first), [(name, each.dtype, each.shape[1:]) for name, each in inputs.items()])
        for name, each in inputs.items():
            joined[name] = each
        return joined if len(inputs) > 1 else first
    array = np.asarray(values)
    return np.array(array.tolist()) if array.dtype == object else array  # pandas keeps text as Python objects


def by_name(loaded: Any) -> Dict[str, Any]:
    """Return what `load_data` returned under the names of an NPZ data set, or {} if it has no such form."""
    if hasattr(loaded, "shape") and not (hasattr(loaded, "columns") and set(loaded.columns) in DATA_SETS):
        return {"x": loaded}  # an array, a tensor or a data frame
    if hasattr(loaded, "keys"):
        return dict(loaded)
    if not isinstance(loaded, (tuple, list)) or len(loaded) != 2:
        return {}
    if all(isinstance(part, (tuple, list)) and len(part) == 2 for part in loaded):
        (x_train, y_train), (x_test, y_test) = loaded
        return {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test}
    return {"x": loaded[0], "y": loaded[1]}
