import keras


def build_model():
    return keras.Sequential(
        [keras.Input(batch_shape=(8, 4, 1)), keras.layers.LSTM(4, stateful=True), keras.layers.Dense(1)]
    )
