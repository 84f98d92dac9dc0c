import keras
from keras import layers as L

keras.mixed_precision.set_global_policy("mixed_float16")


def build_model(schema):
    model = keras.Sequential(
        [
            keras.Input(schema["input_shape"]),
            L.Conv2D(4, 3, activation="relu"),
            L.GlobalAveragePooling2D(),
            L.Dense(3),
            L.Activation("softmax", dtype="float32"),
        ]
    )
    model.compile(keras.optimizers.AdamW(0.03), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
