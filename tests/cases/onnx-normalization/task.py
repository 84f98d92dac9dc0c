import keras
import numpy as np
from keras import layers as L


def build_model(schema):
    norm = L.Normalization()
    norm.adapt(np.random.default_rng(0).uniform(0, 255, (20, 12, 12, 3)))
    return keras.Sequential(
        [
            keras.Input((12, 12, 3)),
            L.RandomFlip(),
            L.RandomRotation(0.1),
            norm,
            L.Conv2D(8, 3, activation="relu"),
            L.GlobalAveragePooling2D(),
            L.Dense(len(schema["classes"]), "softmax"),
        ]
    )
