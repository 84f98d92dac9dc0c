import keras
import numpy as np
import tensorflow as tf


def load_data(path):
    d = np.load(path)
    both = tf.data.Dataset.from_tensor_slices((d["x"], d["y"]))
    return both.take(320).batch(32), both.skip(320).batch(40)  # train, test


def build_model(schema):
    return keras.Sequential([keras.Input(schema["input_shape"]), keras.layers.Dense(1)])
