import keras


def build_model(schema):
    return keras.Sequential([keras.Input(schema["input_shape"]), keras.layers.Dense(3, "sigmoid")])
