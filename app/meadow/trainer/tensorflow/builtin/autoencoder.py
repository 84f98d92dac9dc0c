"""The built-in autoencoder. Its code is narrow, since a wide one learns to copy faults too."""

from typing import Any, Dict, List

import numpy as np
import tensorflow as tf

from meadow.trainer.tensorflow.builtin.bodies import through

layers = tf.keras.layers


def reconstruction(example: Any, schema: Dict[str, Any]) -> Any:
    return through(_dense(list(schema["input_shape"])), example)


def _dense(shape: List[int]) -> List[Any]:
    code = min(max(shape[-1] // 4, 1), 16)
    return [
        layers.Flatten(),
        layers.Dense(32, activation="tanh"),
        layers.Dense(code, activation="tanh"),
        layers.Dense(32, activation="tanh"),
        layers.Dense(int(np.prod(shape))),
        layers.Reshape(shape),
    ]
