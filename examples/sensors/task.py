"""Tells a pump's state from its last readings. Meadow scales the numbers, and makes the categories one-hot."""

import tensorflow as tf

layers = tf.keras.layers


def build_model(schema):
    return tf.keras.Sequential(
        [
            tf.keras.Input(schema["input_shape"]),  # the window's rows, by schema["features"]
            layers.Conv1D(16, 3, activation="relu"),
            layers.GlobalAveragePooling1D(),
            layers.Dense(len(schema["classes"]), activation="softmax"),
        ]
    )
