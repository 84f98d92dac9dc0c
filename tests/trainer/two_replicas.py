"""`two_replicas.py FOLDER`: prints how far two logical devices end from one, in weights and in the test loss."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from meadow.trainer.batches import Examples
from meadow.trainer.tensorflow.learner import Learner

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
files = {name: str(Path(sys.argv[1], name + ".npy")) for name in ("x", "y", "rows")}
# Batches of 7 divide unevenly, and the last has one example.
for name, array in (("x", np.random.rand(29, 12, 12, 1)), ("y", np.arange(29) % 3), ("rows", np.arange(29))):
    np.save(files[name], array)
schema = {"input_shape": [12, 12, 1], "classes": [0, 1, 2], "one_hot": False}
definition = dict.fromkeys(["code", "loss", "metrics"])
definition.update(model="cnn", schema=schema, optimizer={"name": "sgd", "momentum": 0.9}, learning_rate=0.05)
one, two = Learner(definition), Learner(definition, ["/CPU:0", "/CPU:1"])
start = one.weights.flat()

for options in ({"batch_size": 7}, {"batch_size": 7, "mu": 1.0}, {"batch_size": "full"}):
    weights, losses = [], []
    for learner in (one, two):
        learner.weights.set_flat(start)
        learner.train(Examples(files), epochs=2, learning_rate=None, seed=0, **options)
        weights.append(np.frombuffer(learner.weights.flat(), "<f4"))
        losses.append([learner.evaluate(Examples(files), *how)["metrics"]["loss"] for how in ((7, None), (1, 1))])
    assert np.abs(weights[0] - np.frombuffer(start, "<f4")).max() > 1e-3
    print(two.computed_on, np.abs(weights[0] - weights[1]).max(), np.abs(np.subtract(*losses)).max())
