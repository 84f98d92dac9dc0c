"""Saves models with Keras 2, each with its outputs for an input: `python keras_2_models.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

L = tf.keras.layers


def branching():
    given = tf.keras.Input((8, 8, 3))
    inner = tf.keras.Sequential([L.SeparableConv2D(4, 3, padding="same"), L.BatchNormalization(), L.LeakyReLU(0.2)])
    joined = L.Concatenate()([inner(given), L.Conv2DTranspose(2, 1)(L.SpatialDropout2D(0.1)(given))])
    return tf.keras.Model(given, L.Dense(3, "softmax")(L.Flatten()(L.MaxPooling2D()(joined))))


def recurrent():
    layers = [L.Conv1D(4, 3, input_shape=(10, 2)), L.Bidirectional(L.LSTM(3, return_sequences=True)), L.GRU(3)]
    return tf.keras.Sequential([*layers, L.LayerNormalization(), L.Dense(3, "softmax")])


def mobilenet():
    given, base = tf.keras.Input((32, 32, 3)), tf.keras.applications.MobileNetV2((32, 32, 3), 0.35, False, None)
    base.trainable = False
    head = tf.keras.Sequential([L.GlobalAveragePooling2D(), L.Dense(3, "softmax")])
    return tf.keras.Model(given, head(base(given, training=False)))


if __name__ == "__main__":
    for build in (branching, recurrent, mobilenet):
        model, stem = build(), str(Path(sys.argv[1], build.__name__))
        rate = tf.keras.optimizers.schedules.ExponentialDecay(0.01, 10, 0.9)
        metrics = ["accuracy", tf.keras.metrics.AUC(name="auc")]
        model.compile(tf.keras.optimizers.Adam(rate), tf.keras.losses.CategoricalCrossentropy(), metrics)
        x = np.random.RandomState(0).uniform(size=(6, *model.input_shape[1:])).astype("float32")
        model.fit(x, np.eye(3)[np.arange(6) % 3], epochs=3, verbose=0)
        model.save(stem + ".h5")
        Path(stem + ".json").write_text(model.to_json())
        np.savez(stem, x=x, y=model.predict(x))
