import keras


def build_model(schema):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, kernel_initializer="ones")])
    optimizer = keras.optimizers.AdamW(0.05, weight_decay=0.0, use_ema=True, ema_momentum=0.99)
    model.compile(optimizer, "mse")
    return model
