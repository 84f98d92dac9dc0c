import keras


class Net(keras.Model):
    def __init__(self, hidden):
        super().__init__()
        self.shared, self.first, self.last = (
            keras.layers.Dense(hidden, "relu"),
            keras.layers.Dense(hidden),
            keras.layers.Dense(1),
        )

    def call(self, x):
        return self.last(self.shared(self.shared(self.first(x))))


def build_model(schema):
    return Net(8)
