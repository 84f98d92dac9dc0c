"""`two_replicas.py FOLDER`: prints how far two logical devices end from one, in weights and in test metrics."""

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
for name, array in (("x", np.random.rand(29, 12, 12, 1)), ("rows", np.arange(29))):
    np.save(files[name], array)
KINDS = {"classes": [0, 1, 2], "one_hot": False, "output_shape": [3]}
NUMBER = {"classes": [], "one_hot": False, "output_shape": []}
SEVERAL = dict(NUMBER, output_shape=[2], targets=[dict(KINDS, name="kind"), dict(NUMBER, name="size [m/s]")])
labels = np.arange(29) % 3


def compare(model, schema, y, rounds):
    np.save(files["y"], y)
    definition = dict.fromkeys(["code", "loss", "metrics"])
    definition.update(model=model, schema=dict(schema, input_shape=[12, 12, 1]))
    definition.update(optimizer={"name": "sgd", "momentum": 0.9}, learning_rate=0.05 if model == "cnn" else 0.005)
    one, two = Learner(definition), Learner(definition, ["/CPU:0", "/CPU:1"])
    start = one.weights.flat()
    for options in rounds:
        weights, scores = [], []
        for learner in (one, two):
            learner.weights.set_flat(start)
            learner.train(Examples(files), epochs=2, learning_rate=None, seed=0, **options)
            weights.append(np.frombuffer(learner.weights.flat(), "<f4"))
            results = [learner.evaluate(Examples(files), *how) for how in ((7, None), (1, 1))]
            named = [dict(each["metrics"], **each["vectors"]) for each in results]
            scores.append(np.hstack([each[name] for each in named for name in sorted(each)]))
        assert np.abs(weights[0] - np.frombuffer(start, "<f4")).max() > 1e-3
        print(two.computed_on, np.abs(weights[0] - weights[1]).max(), np.abs(np.subtract(*scores)).max())


compare("cnn", KINDS, labels, [{"batch_size": 7}, {"batch_size": 7, "mu": 1.0}, {"batch_size": "full"}])
compare("logistic", dict(KINDS, class_weights=[0.5, 1, 3]), labels, [{"batch_size": 7, "mu": 1.0}])
compare("logistic", SEVERAL, np.rec.fromarrays([labels, labels / 4], names=["kind", "size [m/s]"]), [{"batch_size": 7}])
yes_or_no = dict(NUMBER, output_shape=[2], target_values=[0, 1], reading={"target": "labels"})
compare("logistic", yes_or_no, labels[:, None] > [0, 1], [{"batch_size": 7}])
