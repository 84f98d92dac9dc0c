"""Runs an exported model. Like check.py, it works on Python 3.6 with NumPy and the one runtime that a format needs."""

import json
import os
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple, Union

import numpy as np

MANIFEST = "meadow.json"
SAMPLE = "sample.npz"
AT_ONCE = 32  # examples


class Model:
    """An exported model, opened in its format's runtime."""

    runtime: str
    shapes: List[List[int]]  # of each input, without the batch
    at_once = AT_ONCE

    def predict(self, arrays: List[Any]) -> Any:
        """Return the first output, given an array for each input with any number of examples."""
        return self.predict_all(arrays)[0]

    def predict_all(self, arrays: List[Any]) -> List[Any]:
        """Return every output, in the order of `outputs` in meadow.json."""
        if len(arrays) != len(self.shapes):
            raise ValueError(f"the model takes {len(self.shapes)} input(s), not {len(arrays)}")
        arrays = [shaped(array, shape) for array, shape in zip(arrays, self.shapes)]
        if not len(arrays[0]):
            return [each[:0] for each in self.predict_all([np.zeros((1, *shape)) for shape in self.shapes])]
        starts = range(0, len(arrays[0]), self.at_once)
        batches = [self.outputs([each[at : at + self.at_once] for each in arrays]) for at in starts]
        return [np.concatenate(pieces) for pieces in zip(*batches)]

    def outputs(self, batch: List[Any]) -> List[Any]:
        """Return every output, for up to `at_once` examples in float32."""
        raise NotImplementedError


class LiteModel(Model):
    at_once = 1  # recurrent layers convert to built-in operations only with a fixed batch

    def __init__(self, content: bytes) -> None:
        try:
            from ai_edge_litert import __version__ as version
            from ai_edge_litert.interpreter import Interpreter

            self.runtime = f"LiteRT {version}"
        except ImportError:
            import tensorflow as tf

            Interpreter, self.runtime = tf.lite.Interpreter, f"TensorFlow Lite {tf.__version__}"
        self._interpreter = Interpreter(model_content=content)
        self._interpreter.allocate_tensors()
        self._inputs, self._outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self.shapes = [each["shape"][1:].tolist() for each in self._inputs]

    def outputs(self, batch: List[Any]) -> List[Any]:
        for tensor, array in zip(self._inputs, batch):
            self._interpreter.set_tensor(tensor["index"], array)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(tensor["index"]) for tensor in self._outputs]


class OnnxModel(Model):
    def __init__(self, path: Union[Path, bytes], inputs: Optional[List[Dict[str, Any]]] = None) -> None:
        """Open a file, or its content. Without `inputs`, their names and shapes are those that the file states."""
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # a failure is raised too, and a warning would land in the user's terminal
        source = path if isinstance(path, bytes) else str(path)
        self._session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        stated = self._session.get_inputs()
        inputs = inputs or [{"name": each.name, "shape": each.shape[1:]} for each in stated]
        self.runtime, self.shapes = f"ONNX Runtime {onnxruntime.__version__}", [each["shape"] for each in inputs]
        self._names = [each["name"] for each in inputs]
        if any(each.shape[:1] == [1] for each in stated):
            self.at_once = 1

    def outputs(self, batch: List[Any]) -> List[Any]:
        used = {each.name for each in self._session.get_inputs()}
        return list(self._session.run(None, {name: array for name, array in zip(self._names, batch) if name in used}))


class SavedModel(Model):
    def __init__(self, path: Path, inputs: List[Dict[str, Any]]) -> None:
        import tensorflow as tf

        self.runtime, self.shapes = f"TensorFlow {tf.__version__}", [each["shape"] for each in inputs]
        self._loaded = tf.saved_model.load(str(path))
        self._names, self._tensor = [each["name"] for each in inputs], tf.constant

    def outputs(self, batch: List[Any]) -> List[Any]:
        named = self._loaded.signatures["serving_default"](**dict(zip(self._names, map(self._tensor, batch))))
        return [named[f"output_{place}"].numpy() for place in range(len(named))]


class KerasModel(Model):
    def __init__(self, model: Any, inputs: List[Dict[str, Any]], arrangement: Any, keys: Any = None) -> None:
        """Wrap `model`. `arrangement` is the structure that it is called with, holding each input's index.

        For a model with several outputs, `keys` are their keys or indices in what it returns.
        """
        import tensorflow as tf

        self.runtime, self.shapes = f"Keras {tf.keras.__version__}", [each["shape"] for each in inputs]
        self.model = model
        self._arrangement, self._keys = arrangement, keys

    def arranged(self, batch: List[Any]) -> Any:
        import tensorflow as tf

        return tf.nest.map_structure(lambda place: tf.constant(batch[place]), self._arrangement)

    def outputs(self, batch: List[Any]) -> List[Any]:
        returned = self.model.predict_on_batch(self.arranged(batch))
        return [np.asarray(each, "float32") for each in picked(returned, self._keys)]


def picked(returned: Any, keys: Optional[List[Any]]) -> List[Any]:
    """Return a Keras model's outputs as a list. `keys` is None if it returns a single tensor."""
    return [returned] if keys is None else [returned[key] for key in keys]


def read_manifest(folder: Path) -> Dict[str, Any]:
    manifest: Dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
    return manifest


def compared_with(facts: Dict[str, Any]) -> str:
    """Return the name of what an export must match. `facts` is its manifest, or the result of making it."""
    return "PyTorch" if facts.get("framework") == "pytorch" else "Keras"


def open_model(folder: Path, custom_objects: Optional[Dict[str, Any]] = None) -> Model:
    """Open the export in `folder`. A Keras model with the user's own classes or functions needs `custom_objects`."""
    manifest = read_manifest(folder)
    model = _open(folder, manifest, custom_objects)
    model.at_once = 1 if manifest.get("one_at_a_time") else model.at_once
    return model


def _open(folder: Path, manifest: Dict[str, Any], custom_objects: Optional[Dict[str, Any]]) -> Model:
    kind, path, inputs = manifest["model_format"], folder / manifest["file"], manifest["inputs"]
    if kind == "litert":
        return LiteModel(path.read_bytes())
    if kind == "keras":
        import tensorflow as tf

        model = tf.keras.models.load_model(str(path), custom_objects, compile=False)
        return KerasModel(model, inputs, manifest["arrangement"], manifest.get("output_keys"))
    return OnnxModel(path, inputs) if kind == "onnx" else SavedModel(path, inputs)


def shaped(array: Any, shape: List[int]) -> Any:
    """Return float32 examples in `shape`. Examples of another size keep theirs: a model may take any size of image."""
    values = np.ascontiguousarray(array, "float32")
    return values.reshape((len(values), *shape)) if np.prod(values.shape[1:]) == np.prod(shape) else values


def sample_key(kind: str, place: int) -> str:
    """Return the name in sample.npz of an output's values, or of the differences that are `allowed` in them."""
    return f"{kind}_{place}" if place else kind


def worst_difference(found: Any, expected: Any, allowed: Any) -> Tuple[float, float]:
    """Return the difference that is largest beside what is `allowed` for its value, and what is allowed there."""
    allowed = np.broadcast_to(allowed, np.shape(expected))
    judged = np.isfinite(allowed)
    if np.shape(found) != np.shape(expected):
        return float("inf"), float(allowed[judged].max(initial=0))
    if not judged.any():
        return 0.0, 0.0
    found, expected, allowed = (np.asarray(each, "float64")[judged] for each in (found, expected, allowed))
    with np.errstate(invalid="ignore", divide="ignore"):
        gaps = np.where(found == expected, 0, np.abs(found - expected))
        gaps[np.isnan(gaps)] = np.inf
        worst = np.argmax(np.where(gaps > 0, gaps / allowed, 0))
    return float(gaps[worst]), float(allowed[worst])


def share_used(difference: float, allowed: float) -> float:
    """Return a difference as a share of what is allowed. Above 1, it is too large."""
    return difference / allowed if allowed else float("inf") if difference else 0.0


def largest_difference(found: Any, expected: Any) -> float:
    """Return the largest absolute difference. It is infinite if the shapes differ, or either array holds NaN."""
    found, expected = np.asarray(found, "float64"), np.asarray(expected, "float64")
    if found.shape != expected.shape:
        return float("inf")
    differing = found != expected
    gaps = np.abs(found[differing] - expected[differing])
    return float("inf") if np.isnan(gaps).any() else float(gaps.max(initial=0))
