import tensorflow as tf

layers = tf.keras.layers


def build_model():
    body = [layers.Flatten(), layers.Dense(64, activation="relu"), layers.Dense(10, activation="softmax")]
    model = tf.keras.Sequential([tf.keras.Input((28, 28, 1)), *body])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
