"""The network of train.py in Keras."""

import tensorflow as tf

layers = tf.keras.layers


def build_model():
    return tf.keras.Sequential(
        [
            tf.keras.Input((28, 28, 1)),
            layers.ZeroPadding2D(1),
            layers.Conv2D(4, 3, 2),
            layers.BatchNormalization(epsilon=2e-5),
            layers.ReLU(),
            layers.DepthwiseConv2D(2, depth_multiplier=2, activation="relu"),
            layers.MaxPooling2D(padding="same"),
            layers.Conv2D(6, 3, groups=2, use_bias=False),
            layers.Flatten(),
            layers.Activation("relu"),
            layers.Dropout(0.1),
            layers.BatchNormalization(epsilon=2e-5),
            layers.Dense(16, activation="relu"),
            layers.Dense(10, activation="softmax"),
        ]
    )
