import keras
import tensorflow as tf
from keras import layers as L


class Vae(keras.Model):
    def __init__(self, width, **options):
        super().__init__(**options)
        self.encoder = keras.Sequential([keras.Input((width,)), L.Dense(4)])
        self.decoder = keras.Sequential([keras.Input((2,)), L.Dense(width)])
        self.total, self.kl = keras.metrics.Mean(name="total_loss"), keras.metrics.Mean(name="kl_loss")

    @property
    def metrics(self):
        return [self.total, self.kl]

    def call(self, x):
        return self.decoder(self.encoder(x)[:, :2])

    def cost(self, x):
        mean, log_var = tf.split(self.encoder(x), 2, -1)
        z = mean + tf.exp(log_var / 2) * tf.random.normal(tf.shape(mean))
        kl = tf.reduce_mean(tf.exp(log_var) + mean**2 - 1 - log_var) / 2
        total = tf.reduce_mean((self.decoder(z) - x) ** 2) + kl
        self.total.update_state(total)
        self.kl.update_state(kl)
        return total

    def train_step(self, data):
        with tf.GradientTape() as tape:
            total = self.cost(data[0])
        self.optimizer.apply_gradients(
            zip(tape.gradient(total, self.trainable_weights), self.trainable_weights, strict=False)
        )
        return {"loss": self.total.result(), "kl_loss": self.kl.result()}


def build_model(schema):
    model = Vae(schema["input_shape"][0])
    model.compile(optimizer=keras.optimizers.Adam(0.02))
    return model
