import keras
import numpy as np


def load_data(path):
    d = np.load(path)
    return d["x"], {"level": d["y"], "alarm": (d["y"] > 0).astype("float32")}


def build_model():
    x = keras.Input((4,))
    m = keras.Model(x, {"level": keras.layers.Dense(1)(x), "alarm": keras.layers.Dense(1, "sigmoid")(x)})
    m.compile("adam", {"level": "mse", "alarm": "binary_crossentropy"})
    return m
