"""Predicts the next character. Meadow turns each character of the text into a number from 1, and pads with 0."""

import tensorflow as tf

layers = tf.keras.layers


def build_model(schema):
    return tf.keras.Sequential(
        [
            tf.keras.Input(schema["input_shape"]),
            layers.Embedding(len(schema["characters"]) + 1, 8),
            layers.LSTM(64),
            layers.Dense(len(schema["classes"]), activation="softmax"),
        ]
    )
