"""On the server: reads the .keras, .h5 and JSON files of Keras 2, which Keras 3 reads only in part."""

import inspect
import zipfile
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional

import tensorflow as tf

keras = tf.keras
NEWER_KEYS = ("module", "registered_name", "build_config", "compile_config", "shared_object_id")
NOT_IN_KERAS_3 = ("jit_compile", "is_legacy_optimizer", "fn")


def keras_2_config(path: str) -> Optional[Dict[str, Any]]:
    """Return the model's config, if the file is in one of Keras 2's formats. Keras 3 writes .h5 in that format too."""
    if path.lower().endswith(".h5"):
        return _h5_attribute(path, "model_config")
    if path.lower().endswith(".json"):
        config = about = _legacy().json_utils.decode(Path(path).read_text("utf-8-sig"))
    else:
        with zipfile.ZipFile(path) as archive:
            about, config = (
                _legacy().json_utils.decode(archive.read(name)) for name in ("metadata.json", "config.json")
            )
    return config if isinstance(about, dict) and str(about.get("keras_version")).startswith("2.") else None


def load_keras_2(config: Dict[str, Any], path: str) -> Any:
    """Load a Keras 2 model. Raise ValueError, naming the layer, for what Keras 3 lacks or computes differently."""
    layers = dict(inspect.getmembers(keras.layers, inspect.isclass))  # or a wrapper does not find its inner layer
    with _legacy().saving_options.keras_option_scope(use_legacy_config=True), keras.utils.custom_object_scope(layers):
        model = _legacy().saving_utils.model_from_config(_upgraded(config))
    if not path.lower().endswith(".json"):
        model.load_weights(path)
    return model


def compile_config(config: Dict[str, Any], path: str) -> Dict[str, Any]:
    """Return the optimizer, the loss and the metrics, as Keras 3 would have stored them."""
    stored = _h5_attribute(path, "training_config") if path.lower().endswith(".h5") else config.get("compile_config")
    stored = dict(stored or {})
    stored.setdefault("optimizer", stored.get("optimizer_config"))
    weights = stored.get("loss_weights")
    return {
        "optimizer": _as_in_keras_3(stored["optimizer"], "optimizers"),
        "loss": _as_in_keras_3(stored.get("loss"), "losses"),
        "loss_weights": list(weights) if isinstance(weights, tuple) else weights,
        **{key: _metrics(stored.get(key) or []) for key in ("metrics", "weighted_metrics")},
    }


def _metrics(stored: Any) -> Any:
    """Return a flat list for one output. Several outputs keep their own lists, by name or in order."""
    is_of_one_output = isinstance(stored, list) and len(stored) == 1 and isinstance(stored[0], list)
    return _as_in_keras_3(stored[0] if is_of_one_output else stored, "metrics")


def _as_in_keras_3(stored: Any, module: str) -> Any:
    if isinstance(stored, (list, tuple)):
        return [_as_in_keras_3(each, module) for each in stored]
    if isinstance(stored, dict) and "class_name" not in stored:  # by output
        return {name: _as_in_keras_3(each, module) for name, each in stored.items()}
    if not isinstance(stored, dict) or not isinstance(stored.get("config"), dict):
        return stored
    name, config = stored["class_name"].rpartition(">")[2], dict(stored["config"])
    if name == "MeanMetricWrapper" and isinstance(config.get("fn"), str):
        return "accuracy" if config["name"] in ("accuracy", "acc") else config["fn"]  # targets decide its kind
    if isinstance(config.get("learning_rate"), dict):
        config["learning_rate"] = _as_in_keras_3(config["learning_rate"], "optimizers.schedules")
    kept = {
        key: value
        for key, value in config.items()
        if key not in NOT_IN_KERAS_3 and (key, value) != ("reduction", "auto")
    }
    is_keras = hasattr(getattr(keras, module.partition(".")[0]), name) or "." in module
    return {"module": f"keras.{module}" if is_keras else "own", "class_name": name, "config": kept}


def _upgraded(config: Any) -> Any:
    if isinstance(config, (list, tuple)):
        return type(config)(map(_upgraded, config))
    if not isinstance(config, dict):
        return config
    config = {key: _upgraded(value) for key, value in config.items() if key not in NEWER_KEYS}
    name, arguments = config.get("class_name"), config.get("config")
    if name in ("Functional", "Model") and isinstance(arguments, dict):
        _renumber_calls(arguments)
    if not isinstance(arguments, dict) or name in ("Functional", "Sequential", "Model", "InputLayer"):
        return config
    layer = f"the layer {arguments.get('name')!r}"
    if name in ("Lambda", "TFOpLambda", "SlicingOpLambda"):
        raise ValueError(f"{layer} is a {name}, whose code is not in Keras 3")
    if "hard_sigmoid" in (arguments.get("activation"), arguments.get("recurrent_activation")):
        raise ValueError(f"{layer} uses hard_sigmoid, which Keras 3 defines otherwise")
    kind = getattr(keras.layers, str(name), None)
    if kind is not None:
        known = inspect.signature(kind.__init__).parameters
        unused = [key for key, value in arguments.items() if key not in known and _has_no_effect(key, value)]
        config["config"] = {key: value for key, value in arguments.items() if key not in unused}
    return config


def _renumber_calls(graph: Dict[str, Any]) -> None:
    """Number a nested model's calls from 0. Keras 2 starts at 1, which Keras 3 allows only at a Functional's output."""
    kinds = {layer["name"]: layer["class_name"] for layer in graph["layers"]}
    inner = list(_references([layer["inbound_nodes"] for layer in graph["layers"]]))
    last = list(_references(graph["output_layers"]))
    for name in (name for name, kind in kinds.items() if kind in ("Functional", "Model", "Sequential")):
        own = [each for each in inner + last * (kinds[name] == "Sequential") if each[0] == name]
        for reference in own if all(each[1] for each in own) else ():
            reference[1] -= 1


def _references(nodes: Any) -> Iterator[List[Any]]:
    """Yield each [layer, call, output] list. Keras 3's own nodes are dictionaries of args, and have none."""
    if isinstance(nodes, list) and len(nodes) >= 3 and isinstance(nodes[0], str) and isinstance(nodes[1], int):
        yield nodes
    elif isinstance(nodes, list) or (isinstance(nodes, dict) and "args" not in nodes):
        for each in nodes.values() if isinstance(nodes, dict) else nodes:
            yield from _references(each)


def _has_no_effect(key: str, value: Any) -> bool:
    is_usual = value is None or (key, value) in (("groups", 1), ("time_major", False), ("trainable", True))
    return is_usual or key in ("implementation", "kernel_initializer")


def _h5_attribute(path: str, name: str) -> Optional[Dict[str, Any]]:
    with _legacy().h5py.File(path, "r") as file:
        text = file.attrs.get(name)
    return None if text is None else dict(_legacy().json_utils.decode(text))


def _legacy() -> Any:
    """Return Keras 3's own module for reading .h5 files, which imports all the helpers needed here."""
    return inspect.getmodule(keras.models.load_model).legacy_h5_format  # type: ignore[union-attr]
