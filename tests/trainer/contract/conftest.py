"""What every backend must do. Each test runs on each framework that is installed, also on Python 3.6.

The tests speak only to the service and to the classes of trainer/backend.py. Their expected values come from NumPy.
"""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest

MODULES = {"tensorflow": "tensorflow", "pytorch": "torch"}
LAYERS = {
    "tensorflow": """
def dense(inputs, units, frozen=False):
    return L.Dense(units, trainable=not frozen)

def embedding(rows, units):
    return L.Embedding(rows, units)

def norm(units):
    return L.BatchNormalization(momentum=0.5)

def by_place(*shape):
    return L.Reshape(shape)

dropout, flatten, relu, softmax = L.Dropout, L.Flatten, L.ReLU, L.Softmax

def sigmoid():
    return L.Activation("sigmoid")

def network(schema, layers, heads):
    x = y = tf.keras.Input(schema["input_shape"])
    for layer in layers:
        y = layer(y)
    return tf.keras.Model(x, {name: head(y) for name, head in heads.items()} or y)
""",
    "pytorch": """
def dense(inputs, units, frozen=False):
    return nn.Linear(inputs, units).requires_grad_(not frozen)

def norm(units):
    return nn.BatchNorm1d(units, momentum=0.5)

def by_place(*shape):
    return nn.Unflatten(1, shape)

dropout, embedding, flatten, relu, sigmoid = nn.Dropout, nn.Embedding, nn.Flatten, nn.ReLU, nn.Sigmoid

def softmax():
    return nn.Softmax(-1)

class network(nn.Module):
    def __init__(self, schema, layers, heads):
        super().__init__()
        self.body, self.heads = nn.Sequential(*layers), nn.ModuleDict(heads)

    def forward(self, x):
        y = self.body(x)
        return {name: head(y) for name, head in self.heads.items()} or y
""",
}
BUILD = "\ndef build_model(schema):\n    return network(schema, [{}], dict({}))\n"
ROWS = {"input_shape": [6], "eight_bit_images": False, "divide_by": 1}


@pytest.fixture(params=[name for name in MODULES if find_spec(MODULES[name])])
def framework(request):
    return request.param


@pytest.fixture
def bench(bench, framework):
    return partial(bench, framework=framework)


@pytest.fixture
def job(bench, framework):
    """Makes a trainer for rows of six numbers. Its model's `layers` and named `heads` call the functions above."""

    def job(layers, schema=(), heads="", **settings):
        source = LAYERS[framework] + BUILD.format(layers, heads)
        return bench(source=source, schema=dict(ROWS, **dict(schema)), **settings)

    return job


@pytest.fixture
def predict():
    """Returns a trainer's outputs for these weights, as a list by target."""

    def predict(trainer, weights, x):
        learner = trainer.service._warm(trainer.definition, weights)
        return [np.array(each, "float64") for each in learner.encoder.by_target(learner.predict(x))]

    return predict
