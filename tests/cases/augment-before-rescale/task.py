import keras
from keras import layers as L


def build_model(schema):
    # Augmentation with Keras's defaults, as in its tutorials, and no Rescaling.
    model = keras.Sequential(
        [
            keras.Input(schema["input_shape"]),
            L.RandomFlip(),
            L.RandomRotation(0.1),
            L.RandomZoom(0.1),
            L.RandomBrightness(0.2),
            L.Conv2D(4, 3, activation="relu"),
            L.GlobalAveragePooling2D(),
            L.Dense(3, "softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
