"""What every backend must do. Each test runs on each framework that is installed, also on Python 3.6.

The tests speak only to the service and to the classes of trainer/backend.py. Their expected values come from NumPy.
"""

import re
import sys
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


# The NumPy backend trains the light model that a server makes, which needs the server's packages.
RUNTIMES = {"tensorflow": "ai_edge_litert", "pytorch": "onnxruntime"}
BACKENDS = [pytest.param((name, False), id=name) for name in MODULES if find_spec(MODULES[name])] + [
    pytest.param((name, True), id="light-" + name, marks=pytest.mark.slow)
    for name in RUNTIMES
    if find_spec(MODULES[name]) and find_spec(RUNTIMES[name]) and sys.version_info >= (3, 11)
]


# A light device trains no convolution or embedding, and does not make, save or personalize a model.
# Under PyTorch, it predicts no class for each step.
NOT_LIGHT = re.compile(
    "cnn|other_units|the_initial_weights|model_raise|another_trainer|no_frozen_tensor|from_the_servers_is|is_saved"
    "|is_refused_before_round_1|test_personal_models|pytorch-sequence"
)


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not ("[light-" in item.name and NOT_LIGHT.search(item.nodeid))]


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def framework(backend):
    return backend[0]


@pytest.fixture
def bench(bench, backend):
    return partial(bench, framework=backend[0], is_light=backend[1])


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
