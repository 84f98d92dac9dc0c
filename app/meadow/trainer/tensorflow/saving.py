"""Saves the final model as a .keras file that works without Meadow."""

import json
import zipfile
from typing import Any, Dict, Iterator, List

import tensorflow as tf

from meadow.trainer.inputs import Inputs, input_scale

SCHEMA = "schema.json"  # inside the .keras file, where Keras ignores it
SCALING = "meadow_scaling"


def save_model(model: Any, schema: Dict[str, Any], path: str) -> None:
    """Save the model with its scaling and schema.

    If the loss, a metric or the optimizer is the user's own, save it uncompiled, or plain `load_model` would fail.
    """
    compiled = model.get_compile_config()
    is_plain = all(module.startswith("keras") for module in modules_in(json.loads(json.dumps(compiled))))
    optimizer, config = model.optimizer, model._compile_config
    whole = with_scaling(model, schema)
    if whole is not model or not is_plain:
        model.optimizer, model.compiled = None, False
        del model._compile_config
    try:
        if whole is not model and is_plain:
            whole.compile_from_config(compiled)
        whole.save(path)
    finally:
        model.optimizer, model.compiled, model._compile_config = optimizer, True, config
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(SCHEMA, json.dumps(schema, indent=2))


def with_scaling(model: Any, schema: Dict[str, Any]) -> Any:
    """Return `model` behind layers that scale a table or pixels, if it needs any. The weights are shared."""
    scale = input_scale(schema)
    if scale is None:
        return model
    mean, deviation = scale
    raw = tf.keras.Input(schema["input_shape"], name="features", dtype="float32")
    # Scale in float32 whatever the policy, since raw values may overflow float16.
    # Normalization would not do, since it raises a tiny deviation to a minimum.
    scaled = tf.keras.layers.Rescaling(1, (-mean).tolist(), name=SCALING, dtype="float32")(raw)
    scaled = tf.keras.layers.Rescaling((1 / deviation).tolist(), name=SCALING + "_spread", dtype="float32")(scaled)
    inputs = Inputs(schema, model)
    if list(inputs.forms[0]["shape"]) != list(schema["input_shape"]):
        scaled = tf.keras.layers.Reshape(inputs.forms[0]["shape"], dtype="float32")(scaled)
    return tf.keras.Model(raw, model(inputs.arranged([scaled])), name=model.name + "_scaled")


def without_scaling(model: Any) -> Any:
    """Undo `with_scaling`. The schema inside the file says how to scale."""
    return model.layers[-1] if any(layer.name == SCALING for layer in model.layers) else model


def custom_objects(model: Any) -> Dict[str, Any]:
    """Return the user's own classes and functions, which are needed to load the file."""
    used: List[Any] = [
        each
        for layer in model._flatten_layers()
        for each in (type(layer), getattr(layer, "activation", None), getattr(layer, "function", None))
    ]
    own = [each for each in used if hasattr(each, "__name__") and not each.__module__.startswith("keras.")]
    return {each.__name__: each for each in own}


def has_scaling(path: str) -> bool:
    if not path.endswith(".keras"):
        return False
    with zipfile.ZipFile(path) as archive:
        return f'"{SCALING}"'.encode() in archive.read("config.json")


def modules_in(config: Any) -> Iterator[str]:
    if isinstance(config, dict):
        if "module" in config:
            yield str(config["module"])
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from modules_in(item)
