"""A model of your own: `fleet local --set training.model=examples/task.py`."""

from typing import Any

import tensorflow as tf

layers = tf.keras.layers


def build_model(schema: Any) -> tf.keras.Model:
    return tf.keras.Sequential(
        [
            tf.keras.Input(schema["input_shape"]),
            layers.Conv2D(16, 3, strides=2, activation="relu"),
            layers.BatchNormalization(momentum=0.9),
            layers.Flatten(),
            layers.Dense(len(schema["classes"]), activation="softmax"),
        ]
    )
