import keras


@keras.saving.register_keras_serializable()
class Net(keras.Model):
    def __init__(self, gain=1.0, **options):
        super().__init__(**options)
        self.gain, self.last = gain, keras.layers.Dense(1)

    def call(self, x):
        return self.last(x) * self.gain


def build_model(schema):
    return Net(gain=10.0)
