"""The built-in models, sized from the schema."""

from typing import Any, Dict, List

import numpy as np
import tensorflow as tf

from meadow.trainer.errors import Refusal

layers = tf.keras.layers
SMALLEST_IMAGE = 10  # what two 3x3 convolutions and two poolings leave one pixel of


def build_builtin(name: str, schema: Dict[str, Any]) -> Any:
    shape = list(schema["input_shape"])
    body = {"cnn": _cnn, "mlp": _mlp, "logistic": _logistic}[name](shape)
    return tf.keras.Sequential([tf.keras.Input(shape), *body, *_head(schema)], name=name)


def _cnn(shape: List[int]) -> List[Any]:
    if len(shape) not in (2, 3) or min(shape[:2]) < SMALLEST_IMAGE:
        raise Refusal(
            f"the model 'cnn' needs images of at least {SMALLEST_IMAGE} by {SMALLEST_IMAGE} pixels, with channels "
            f"last, but an example has the shape {tuple(shape)}",
            "Set training.model to 'mlp', 'logistic' or your own task.py.",
        )
    return [
        *([layers.Reshape([*shape, 1])] if len(shape) == 2 else []),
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
    return [layers.Dense(int(np.prod(shape))), *([layers.Reshape(shape)] if len(shape) > 1 else [])]
