"""The self-test's model. A trainer imports it, on any board's Python.

The model has no dropout, ReLU or max pooling, with which two correct machines would end with different weights.
"""

from typing import Any, Dict

import tensorflow as tf

FROZEN_FRONT = False  # the job sets it for light devices


def build_model(schema: Dict[str, Any]) -> Any:
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [
            tf.keras.Input(schema["input_shape"]),
            layers.Conv2D(8, 3, strides=2, activation="tanh", trainable=not FROZEN_FRONT),
            layers.Conv2D(16, 3, strides=2, activation="tanh", trainable=not FROZEN_FRONT),
            layers.Flatten(),
            layers.Dense(len(schema["classes"])),
        ]
    )
