"""Fine-tunes MobileNetV2. The server fetches ImageNet's weights, and the frozen ones travel once."""

import tensorflow as tf

layers = tf.keras.layers
SHAPE = (96, 96, 3)  # images are decoded at this size
TUNED_FROM = "block_16_expand"


def build_model(schema):
    base = tf.keras.applications.MobileNetV2(SHAPE, alpha=0.35, include_top=False, weights="imagenet")
    first = [layer.name for layer in base.layers].index(TUNED_FROM)
    for number, layer in enumerate(base.layers):
        layer.trainable = number >= first and not isinstance(layer, layers.BatchNormalization)
    pixels = tf.keras.Input(SHAPE)
    features = base(tf.keras.applications.mobilenet_v2.preprocess_input(pixels))  # so Meadow leaves them at 0 to 255
    features = layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(features))
    return tf.keras.Model(pixels, layers.Dense(len(schema["classes"]), activation="softmax")(features))
