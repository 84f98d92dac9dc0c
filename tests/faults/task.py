"""A model of 0.6 MB whose training step does what files on its device's disk say."""

import ctypes
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf


def inject_faults():
    if Path("/state/hold").exists():
        Path("/state/holding").touch()
        while Path("/state/hold").exists():
            time.sleep(0.02)
        Path("/state/holding").unlink()
    if Path("/state/hog").exists():
        Path("/state/hog").unlink()
        arrays = []
        while True:
            arrays.append(np.ones(1 << 24))
    if Path("/state/crash").exists():
        Path("/state/crash").unlink()
        ctypes.string_at(0)
    time.sleep(float(Path("/state/slow").read_text()) if Path("/state/slow").exists() else 0.03)
    return np.float32("nan" if Path("/state/nan").exists() else 0)


class FaultInjection(keras.layers.Layer):
    def call(self, x, training=False):
        return x + tf.reshape(tf.numpy_function(inject_faults, [], tf.float32), []) if training else x


def build_model(schema):
    layers = [keras.layers.Flatten(), keras.layers.Dense(1000, "tanh"), keras.layers.Dropout(0.3), FaultInjection()]
    return keras.Sequential([keras.Input(schema["input_shape"]), *layers, keras.layers.Dense(3)])
