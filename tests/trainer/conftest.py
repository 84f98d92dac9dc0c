"""The tests in this folder also run on Python 3.6 with TensorFlow 2.6: see tests/lab/test_old_trainer.py."""

import itertools
import textwrap

import numpy as np
import pytest

from meadow.trainer.backend import load_backend
from meadow.trainer.service import Service
from meadow.trainer.wire import Packet

IMAGES = {
    "input_shape": [12, 12, 1],
    "eight_bit_images": True,
    "divide_by": 255,
    "scaled_by_model": [],
    "classes": [0, 1, 2],
    "one_hot": False,
    "output_shape": [3],
}
IMPORTS = {
    "tensorflow": "import tensorflow as tf\nL = tf.keras.layers\n",
    "pytorch": "import torch\nfrom torch import nn\n",
}


class Refused(Exception):
    pass


class Bench:
    """A trainer's service with one model, asked as its parent process would ask."""

    def __init__(self, folder, model="cnn", source=None, schema=(), is_light=False, **definition):
        self.folder, self.is_light = folder, is_light
        self.names = itertools.count()
        framework = definition.get("framework", "tensorflow")
        self.service = Service({"gpu": "auto", "memory_mb": None, "xla": False}, load_backend(framework))
        if source:
            model = "task.py"
            (folder / model).write_text(IMPORTS[framework] + textwrap.dedent(source))
        self.definition = {
            "model": model,
            "code": str(folder) if source else None,
            "schema": dict(IMAGES, **dict(schema)),
            "frozen": str(folder / "frozen.npz"),
            "loss": None,
            "metrics": None,
            "optimizer": None,
            "learning_rate": None,
            "xla": False,
        }
        self.definition.update(definition)

    def ask(self, op, **arguments):
        reply = self.service.answer(Packet(dict(arguments, op=op), {}))
        if "error" in reply.header:
            raise Refused("{code}: {message} | {hint}".format(**reply.header["error"]))
        return reply

    def initialise(self, seed=0, start=None):
        reply = self.ask("initialise", definition=self.definition, seed=seed, start=start)
        (self.folder / "frozen.npz").write_bytes(reply.blobs["frozen"])
        self.built = reply.header
        self.definition = dict(self.definition, manifest=reply.header["manifest"])
        if self.is_light:
            self.lighten(reply.blobs["weights"])
        return reply.blobs["weights"]

    def store(self, x, y):
        files = {}
        for name, array in (("x", x), ("y", y), ("rows", np.arange(len(x)))):
            files[name] = str(self.folder / "{}{}.npy".format(name, next(self.names)))
            np.save(files[name], array)
        return files

    def train(self, weights, data, **settings):
        settings = dict({"epochs": 1, "batch_size": 16, "learning_rate": None, "seed": 1}, **settings)
        return self.ask("train", definition=self.definition, weights=weights, data=data, **settings)

    def evaluate(self, weights, data, **settings):
        settings = dict({"batch_size": 16, "steps": None}, **settings)
        return self.ask("evaluate", definition=self.definition, weights=weights, data=data, **settings).header

    def lighten(self, weights):
        """Go on as a device with no framework, on the light model that the server would make of this model."""
        if self.definition.get("framework") == "pytorch":
            from meadow.export.pytorch.light.build import make_light_model
        else:
            from meadow.export.keras_light.build import make_light_model

        self.service._learner = None
        made = make_light_model(self.service._warm(self.definition, weights)).blobs
        paths = {"light": self.folder / "light.json", "front": self.folder / "front"}
        for path, content in zip(paths.values(), (made["description"], made["front"])):
            path.write_bytes(content)
        self.service = Service({}, load_backend("numpy"))
        self.definition = dict(self.definition, code=None, frozen=None, light=str(paths["light"]))
        self.definition["front"] = str(paths["front"]) if made["front"] else None

    @property
    def model(self):
        return self.service._learner.model


@pytest.fixture
def bench(tmp_path_factory):
    return lambda *args, **kwargs: Bench(tmp_path_factory.mktemp("bench"), *args, **kwargs)


@pytest.fixture
def refused():
    return lambda pattern: pytest.raises(Refused, match=pattern)


@pytest.fixture
def bars():
    """Noisy 8-bit images, whose class is which third of them is bright."""
    random = np.random.RandomState(0)
    y = random.randint(3, size=150)
    x = random.randint(60, size=(150, 12, 12)).astype("uint8")
    for image, label in zip(x, y):
        image[4 * label : 4 * label + 4] += 190
    return x, y


@pytest.fixture
def pooled():
    """Returns the metrics of several devices' replies, as the server pools them."""

    def pooled(trainer, weights, replies):
        sums = {
            name: {key: np.sum([each["states"][name][key] for each in replies], 0).tolist() for key in state}
            for name, state in replies[0]["states"].items()
        }
        found = trainer.ask("metric_results", definition=trainer.definition, weights=weights, states=sums).header
        means = {name: np.divide(*np.sum([each["means"][name] for each in replies], 0)) for name in replies[0]["means"]}
        return dict(means, **found["metrics"], **found["vectors"])

    return pooled
