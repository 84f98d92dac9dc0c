"""Trains on two logical devices, whole and through the cache. Prints how far the weights moved, and how they differ."""

import ast
import sys

import numpy as np
import tensorflow as tf

from meadow.trainer.batches import Examples
from meadow.trainer.front.cache import FeatureCache
from meadow.trainer.tensorflow.learner import Learner

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
definition, files, folder = ast.literal_eval(sys.argv[1])
learner, examples = Learner(definition, ["/CPU:0", "/CPU:1"]), Examples(files)
start, cache, results = learner.weights.flat(), FeatureCache(learner), []
with cache.opened(folder, "run"):
    assert cache.attach(examples).cached, cache.status
    for each in (cache.attach(examples), examples):
        learner.weights.set_flat(start)
        learner.train(each, epochs=2, batch_size=5, learning_rate=None, seed=0)  # the last batch has one example
        loss = learner.evaluate(each, 7, None)["metrics"]["loss"]
        assert sum(count for _, _, count in learner.confusion(each, 7, None)) == len(each.rows)
        results.append(np.append(np.frombuffer(learner.weights.flat(), "<f4"), loss))
moved = np.abs(results[1][:-1] - np.frombuffer(start, "<f4")).max()
print(learner.computed_on, moved, np.abs(results[0] - results[1]).max())
