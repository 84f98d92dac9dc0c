"""The built-in models, sized from the schema."""

from typing import Any, Dict, List

import numpy as np
import tensorflow as tf

from meadow.trainer.batches import is_yes_or_no
from meadow.trainer.errors import Refusal

layers = tf.keras.layers
SMALLEST_IMAGE = 10  # two 3x3 convolutions and two poolings reduce this side to one pixel


def build_builtin(name: str, schema: Dict[str, Any]) -> Any:
    if schema.get("inputs") or schema.get("characters") is not None:
        kind = "several inputs" if schema.get("inputs") else "text"
        raise Refusal(f"the model {name!r} cannot take {kind}", "Set training.model to a task.py of your own.")
    shape = list(schema["input_shape"])
    body = {"cnn": _cnn, "mlp": _mlp, "logistic": _logistic}[name](shape)
    return tf.keras.Sequential([tf.keras.Input(shape), *body, *_head(schema)], name=name)


def _cnn(shape: List[int]) -> List[Any]:
    side = round(shape[0] ** 0.5)
    image = [side, side] if shape == [side * side] else shape  # LEAF stores a square's pixels in one row
    if len(image) not in (2, 3) or min(image[:2]) < SMALLEST_IMAGE:
        raise Refusal(
            f"the model 'cnn' needs images of at least {SMALLEST_IMAGE} by {SMALLEST_IMAGE} pixels, with channels "
            f"last, but an example has the shape {tuple(shape)}",
            "Set training.model to 'mlp', 'logistic' or your own task.py.",
        )
    return [
        *([layers.Reshape([*image, 1])] if len(image) == 2 else []),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.5),
    ]


def _mlp(shape: List[int]) -> List[Any]:
    return [layers.Flatten(), layers.Dense(200, activation="relu"), layers.Dense(200, activation="relu")]


def _logistic(shape: List[int]) -> List[Any]:
    return [layers.Flatten()]


def _head(schema: Dict[str, Any]) -> List[Any]:
    if schema["classes"]:
        return [layers.Dense(len(schema["classes"]), activation="softmax")]
    shape = schema["output_shape"]
    last = layers.Dense(int(np.prod(shape)), activation="sigmoid" if is_yes_or_no(schema) else None)
    head = [last, *([layers.Reshape(shape)] if len(shape) > 1 else [])]
    if schema.get("target_deviation"):  # unscaled, a large target such as a price takes thousands of steps to reach
        head.append(layers.Rescaling(schema["target_deviation"], schema["target_mean"]))
    return head
