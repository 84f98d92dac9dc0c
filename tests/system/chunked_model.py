"""Logistic regression, beside unused weights that make each message take several of Flower's records."""

import tensorflow as tf
from tensorflow.keras import layers


def build_model(schema):
    image = tf.keras.Input(schema["input_shape"])
    row = layers.Flatten()(image)
    unused = layers.Rescaling(0.0)(layers.Dense(3)(layers.Dense(8000)(row)))
    return tf.keras.Model(image, layers.Softmax()(layers.Add()([layers.Dense(3)(row), unused])))
