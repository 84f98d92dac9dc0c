"""SRCNN (Dong et al., 2014) sharpens blurred patches. Its metric is the peak signal-to-noise ratio, in decibels."""

import tensorflow as tf

layers = tf.keras.layers


def psnr(sharp, predicted):
    return tf.image.psnr(sharp, predicted, max_val=1.0)


def build_model():
    model = tf.keras.Sequential(
        [
            tf.keras.Input((None, None, 1)),
            layers.Conv2D(64, 9, padding="same", activation="relu"),
            layers.Conv2D(32, 1, activation="relu"),
            layers.Conv2D(1, 5, padding="same"),
        ]
    )
    model.compile("adam", "mse", metrics=[psnr])
    return model
