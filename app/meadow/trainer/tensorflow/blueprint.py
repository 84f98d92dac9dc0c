"""Reads a saved model on the server, and describes it as a blueprint, from which `rebuild` builds it in any Keras."""

import inspect
import json
import zipfile
from pathlib import Path
from typing import Any, Dict, List, Optional

import tensorflow as tf

from meadow.trainer.errors import Refusal, summary
from meadow.trainer.tensorflow.keras_2 import compile_config, keras_2_config, load_keras_2
from meadow.trainer.tensorflow.rebuild import keras_class
from meadow.trainer.tensorflow.saving import modules_in, without_scaling

keras = tf.keras
COMPILED = ("optimizer", "loss", "loss_weights", "metrics", "weighted_metrics")
OWN_CODE = "A saved model can hold only Keras's own layers. Build any other in a task.py."


def load_saved(path: str) -> Any:
    """Load a saved model, with its weights if the file has any. No code from the file is run."""
    file = Path(path)
    try:
        old = keras_2_config(path)
        if old:
            return load_keras_2(old, path)
        if file.suffix.lower() == ".h5":
            raise Refusal(f"{file.name} holds weights and no model", "Build the model in a task.py, and use --from.")
        if file.suffix.lower() == ".json":
            return _from_json(json.loads(file.read_bytes()))
        return without_scaling(keras.models.load_model(path, compile=False, safe_mode=True))
    except Refusal:
        raise
    except Exception as error:  # Keras raises many kinds
        problem = summary(error).split("Exception encountered: ")[-1].split(" Full object config")[0]
        unknown = _unknown_class(file)
        hint = OWN_CODE if unknown or "layer" in problem.lower() else "Copy or save it again."
        raise Refusal(f"{file.name} does not load: {unknown or problem}", hint) from None


def describe_saved(path: str, has_loss_setting: bool) -> Dict[str, Any]:
    model = load_saved(path)
    config = keras.utils.serialize_keras_object(model)
    return {
        "keras3": json.loads(json.dumps(_without(config, "compile_config"))),
        "graph": _graph(model),
        "compile": _portable(_compile_config(Path(path), has_loss_setting)),
    }


def _from_json(config: Any) -> Any:
    if not _layer_configs(config):
        raise ValueError("it is not what a Keras model's to_json() gives")
    return keras.utils.deserialize_keras_object(_without(config, "compile_config"), safe_mode=True)


def _stored_config(file: Path) -> Any:
    if file.suffix.lower() == ".json":
        return json.loads(file.read_bytes())
    with zipfile.ZipFile(str(file)) as archive:
        return json.loads(archive.read("config.json"))


def _unknown_class(file: Path) -> Optional[str]:
    """Return a message that names a layer with code of its own, if there is one. Keras's error buries the name."""
    try:
        layers = _layer_configs(_stored_config(file))
    except (ValueError, KeyError, RecursionError, zipfile.BadZipFile):
        return None
    for layer in layers:
        if layer["class_name"] == "Lambda" or not str(layer.get("module", "keras")).startswith("keras"):
            return f"the layer {layer['config'].get('name')!r} is a {layer['class_name']}, whose code is not Keras's"
    return None


def _layer_configs(config: Any) -> List[Dict[str, Any]]:
    inner = config.get("config") if isinstance(config, dict) else None
    if not isinstance(inner, dict):
        return []
    return [config, *(found for layer in inner.get("layers", ()) for found in _layer_configs(layer))]


def _compile_config(file: Path, has_loss_setting: bool) -> Dict[str, Any]:
    old = keras_2_config(str(file))
    stored = compile_config(old, str(file)) if old else _stored_config(file).get("compile_config") or {}
    wanted = {key: stored[key] for key in COMPILED if stored.get(key)}
    own = [key for key, value in wanted.items() if not all(module.startswith("keras") for module in modules_in(value))]
    if own and not (own == ["loss"] and has_loss_setting):
        hint = "Save it without compiling, or load and compile it in a task.py."
        raise Refusal(
            f"{file.name} is compiled with code that is not Keras's, in its {own[0]}",
            hint,
        )
    return {key: value for key, value in wanted.items() if not (own and key in ("loss", "loss_weights"))}


def _without(config: Any, key: str) -> Any:
    if isinstance(config, dict):
        return {name: _without(value, key) for name, value in config.items() if name != key}
    return [_without(value, key) for value in config] if isinstance(config, list) else config


def _graph(model: Any) -> Dict[str, Any]:
    """Describe the model's operations and the calls that join them, with each call after those that feed it."""
    graph = model._functional if isinstance(model, keras.Sequential) else model
    if not hasattr(graph, "_nodes_by_depth"):
        raise Refusal(
            f"{model.name} does not say what it takes", "Begin it with keras.Input(shape), and save it again."
        )
    numbers: Dict[int, int] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, keras.KerasTensor):
            return {"tensor": numbers.setdefault(id(value), len(numbers))}
        if isinstance(value, (list, tuple)):
            return {"tuple" if isinstance(value, tuple) else "list": [encode(each) for each in value]}
        if isinstance(value, dict):
            return {"dict": {key: encode(each) for key, each in value.items()}}
        if isinstance(value, slice):
            return {"slice": [value.start, value.stop, value.step]}
        return (
            {"ellipsis": None}
            if value is Ellipsis
            else {"value": value.numpy().tolist() if tf.is_tensor(value) else getattr(value, "tolist", lambda: value)()}
        )

    nodes = [node for _, level in sorted(graph._nodes_by_depth.items(), reverse=True) for node in level]
    calls = [
        {
            "operation": node.operation.name,
            "arguments": encode(list(node.arguments.args)),
            # Keras 3 records `training`, but overrides it when the model is called.
            "options": encode({k: v for k, v in node.arguments.kwargs.items() if k != "training" and v is not None}),
            "outputs": [encode(tensor)["tensor"] for tensor in node.outputs],
        }
        for node in nodes
        if not node.is_input
    ]
    return {
        "name": model.name,
        "trainable": model.trainable,
        "inputs": [
            {"name": each.name, "shape": list(each.shape[1:]), "dtype": each.dtype, **encode(each)}
            for each in graph.inputs
        ],
        "takes": encode(graph._inputs_struct),
        "gives": encode(graph._outputs_struct),
        "operations": {node.operation.name: _operation(node.operation) for node in nodes if not node.is_input},
        "calls": calls,
    }


def _operation(operation: Any) -> Dict[str, Any]:
    if isinstance(operation, keras.Model):
        return {"graph": _graph(operation)}
    described: Dict[str, Any] = _portable(json.loads(json.dumps(keras.utils.serialize_keras_object(operation))))
    return dict(described, is_layer=isinstance(operation, keras.layers.Layer))


def _portable(config: Any) -> Any:
    """Return a config that any Keras can read. `usual` lists arguments at their defaults, which an old one may lack."""
    if isinstance(config, list):
        return [_portable(each) for each in config]
    if not isinstance(config, dict):
        return config
    if "class_name" not in config:
        return {key: _portable(value) for key, value in config.items()}
    name, inner = config["class_name"], config["config"]
    if name == "__tuple__":
        return _portable(inner["value"] if isinstance(inner, dict) else inner)
    if name in ("__numpy__", "__tensor__"):
        return inner["value"]
    if name == "function":
        return inner
    if name == "DTypePolicy":
        return inner["name"]
    module = str(config.get("module"))
    defaults = _defaults(keras_class(module, name) or object)
    arguments = {key: _portable(value) for key, value in inner.items() if not key.endswith("initializer")}
    usual = [key for key, value in arguments.items() if value in (None, False, "channels_last", defaults.get(key))]
    return {"class": name, "module": module, "arguments": arguments, "usual": usual}


def _defaults(kind: type) -> Dict[str, Any]:
    signatures = [
        inspect.signature(vars(base)["__init__"]) for base in reversed(kind.__mro__) if "__init__" in vars(base)
    ]
    return {name: each.default for signature in signatures for name, each in signature.parameters.items()}
