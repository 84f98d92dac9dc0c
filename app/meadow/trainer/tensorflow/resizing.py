"""`--from`: fits an earlier run's Keras weights to a model with more classes, features or characters."""

from typing import Any, List

import numpy as np
import tensorflow as tf

from meadow.trainer import resizing
from meadow.trainer.resizing import Conventions, has_grown
from meadow.trainer.tensorflow.learner import Learner
from meadow.trainer.tensorflow.probing import are_close

__all__ = ["grow", "has_grown"]


def grow(before: Learner, learner: Learner) -> None:
    resizing.grow(before, learner, Conventions("/", -1, _outputs, lambda a, b, own: are_close(a, b, own.model)))


def _outputs(learner: Learner, arrays: Any) -> List[Any]:
    outputs = learner.model(tf.nest.map_structure(tf.constant, arrays), training=False)
    return [np.asarray(each, "float32") for each in tf.nest.flatten(outputs)]
