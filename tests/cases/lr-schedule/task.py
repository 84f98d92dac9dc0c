import keras


def build_model(schema):
    model = keras.Sequential([keras.Input(schema["input_shape"]), keras.layers.Dense(1)])
    # 10 steps a round. The rate drops to 0 after step 10, so rounds 2 and 3 should change nothing.
    rate = keras.optimizers.schedules.PiecewiseConstantDecay([9], [0.02, 0.0])
    model.compile(keras.optimizers.SGD(rate), "mse")
    return model
