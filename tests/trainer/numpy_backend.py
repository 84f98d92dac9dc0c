"""`numpy_backend.py SOCKET_FD`: a trainer that fits a linear model in NumPy, and cannot import TensorFlow."""

import sys

import numpy as np

sys.modules["tensorflow"] = sys.modules["keras"] = None

from meadow.trainer.backend import Backend, BaseLearner, BaseWeights  # noqa: E402
from meadow.trainer.batches import Encoder  # noqa: E402
from meadow.trainer.errors import Refusal  # noqa: E402
from meadow.trainer.inputs import Inputs  # noqa: E402
from meadow.trainer.service import serve  # noqa: E402


def unsupported(*arguments):
    raise Refusal("the NumPy backend cannot do that", "Use another.")


class LinearWeights(BaseWeights):
    """A trainable slope for each input, and a frozen bias."""

    def __init__(self, size):
        self.slopes, self.bias = np.random.rand(size).astype("<f4"), np.random.rand(1)
        self.manifest = [
            {"name": "slopes", "kind": "trainable", "shape": [size]},
            {"name": "bias", "kind": "frozen", "shape": [1]},
        ]

    def flat(self):
        return self.slopes.tobytes()

    def set_flat(self, flat):
        self.slopes = np.frombuffer(flat, "<f4").copy()

    def frozen(self):
        return [self.bias]

    def set_frozen(self, arrays):
        (self.bias,) = arrays

    def check_matches(self, manifest):
        if manifest != self.manifest:
            raise Refusal("the server's model is another", "Use the same.")


class LinearLearner(BaseLearner):
    confusion = baseline = anomaly_scores = metric_results = try_out = expects_eight_bits = fingerprint = unsupported

    def __init__(self, definition):
        print("built a model")
        schema = definition["schema"]
        self.definition, self.computed_on, self.notes = definition, "CPU:0", []
        self.weights = LinearWeights(schema["input_shape"][0])
        self.encoder = Encoder(schema, Inputs(schema, None), "values", ())

    def train(self, examples, epochs, batch_size, learning_rate, seed):
        for _ in range(epochs):
            for x, y in self.encoder.batches(examples, examples.rows, batch_size):
                self.weights.slopes -= learning_rate * self.errors(x, y) @ x / len(y)
        return self.evaluate(examples, batch_size, None)

    def evaluate(self, examples, batch_size, steps):
        batches = self.encoder.batches(examples, examples.rows, batch_size, steps)
        errors = np.concatenate([self.errors(x, y) for x, y in batches])
        return {"metrics": {"loss": float(np.mean(errors**2))}, "examples": len(errors)}

    def errors(self, x, y):
        if np.isinf(x).any():
            raise FloatingPointError(f"cannot use {x.tolist()}")
        return x @ self.weights.slopes + self.weights.bias - y

    def scaled_inputs(self):
        return []

    def has_diverged(self):
        return np.isnan(self.weights.slopes).any()

    def save(self, path):
        np.save(path, self.weights.slopes)


class NumpyBackend(Backend):
    describe_gpus = describe_saved = input_shape = unsupported

    def versions(self):
        return {"numpy": np.__version__}

    def configure_gpus(self, **options):
        return []

    def seed(self, seed):
        """The service has seeded NumPy."""

    def read_datasets(self, loaded, place):
        return tuple(map(np.array, zip(*loaded)))  # its data set is a generator of pairs

    def initial_learner(self, definition, start, saved, earlier):
        return LinearLearner(definition)

    def build_learner(self, definition, gpus):
        return LinearLearner(definition)

    def may_quote_data(self, error):
        return isinstance(error, FloatingPointError)


serve(int(sys.argv[1]), {}, backend=NumpyBackend())
