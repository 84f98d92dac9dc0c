"""The frozen, pretrained ResNet-18 job for a light device, and the update that plain Keras makes of it."""

import runpy

import numpy as np
import pytest
import requests

from benchmarks.fine_tuning import job
from meadow.seeds import derive_seed

ROUNDS = 2


class LightJob:
    def __init__(self, folder, size):
        try:
            job.pretrained()
        except requests.RequestException as error:
            pytest.skip(f"the weights cannot be fetched: {error}")
        self.task = job.write_task(folder / "task", size)
        self.start = job.import_weights(self.task, folder / "start.weights.h5", size)
        self.data = job.write_images(folder / "data.npz", size)
        self.settings = job.SETTINGS | {"model": self.task, "rounds": ROUNDS, "seed": 0, "deadline": "3h"}

    def check(self, device, weights, lines):
        """Assert that the run's final `weights`, which one device trained, are those of plain Keras."""
        first, expected, accuracy = self._train_in_keras(device)
        largest = np.abs(weights - expected).max()
        relative = np.linalg.norm(weights - expected) / np.linalg.norm(expected - first)
        print(f"From Keras's weights: {largest:.1e} at most, and {relative:.1e} of the update")
        for line in lines:
            entry = line["devices"][device]
            seconds, peak = entry["train"]["seconds"], entry["telemetry"]["peak_memory_bytes"] / 1e6
            print(f"Round {line['round']}: {seconds:.1f} s, {peak:.0f} MB with mapped files, {line['metrics']}")
        assert [line["devices"][device]["train"]["examples"] for line in lines] == [2000] * ROUNDS
        assert largest < 1e-3 and relative < 1e-3
        assert lines[-1]["metrics"]["accuracy"] == pytest.approx(accuracy, abs=0.006) and accuracy > 0.4

    def _train_in_keras(self, device):
        import keras

        model = runpy.run_path(str(self.task))["build_model"]({"classes": range(10)})
        model.load_weights(self.start)
        dense = model.get_layer("fc")
        front, head = keras.Model(model.input, dense.input), keras.Sequential([keras.Input((512,)), dense])
        head.compile(keras.optimizers.SGD(job.SETTINGS["learning_rate"]), "sparse_categorical_crossentropy")
        with np.load(self.data) as data:
            x, tested = (front.predict(data[name], verbose=0) for name in ("x_train", "x_test"))
            y, true = data["y_train"], data["y_test"]
        first = _flat(head)
        for number in range(1, ROUNDS + 1):
            order = np.random.RandomState(derive_seed(0, "train", number, device)).permutation(len(y))
            head.fit(x[order], y[order], job.SETTINGS["batch_size"], shuffle=False, verbose=0)
        return first, _flat(head), (head.predict(tested, verbose=0).argmax(1) == true).mean()


def _flat(model):
    return np.concatenate([each.ravel() for each in model.get_weights()])
