"""A model with everything that makes Keras 2 and Keras 3 list weights differently."""

import tensorflow as tf

L = tf.keras.layers


class Block(L.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.first, self.norm, self.second = L.Dense(6), L.BatchNormalization(momentum=0.5), L.Dense(6)

    def call(self, x, training=None):
        return self.second(self.norm(self.first(x), training=training))


def build_model():
    inner = tf.keras.Sequential([L.Conv2D(4, 3), L.BatchNormalization(momentum=0.5), L.Conv2D(4, 3), L.Flatten()])
    frozen = tf.keras.Sequential([L.Dense(6), L.BatchNormalization()])
    image = tf.keras.Input((12, 12, 1))
    features = frozen(inner(image))
    frozen.trainable = False
    rows = L.Bidirectional(L.GRU(3))(L.Reshape((12, 12))(image))
    left, right = L.Dense(6, activation="relu")(features), L.Dense(6, activation="tanh")(features)
    return tf.keras.Model(image, L.Dense(3)(L.Concatenate()([Block()(left), right, rows])))
