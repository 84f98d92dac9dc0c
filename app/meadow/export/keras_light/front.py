"""Converts a Keras model's frozen front to LiteRT, and checks it against Keras."""

from typing import Any

import numpy as np
import tensorflow as tf

from meadow.export.calls import record_calls
from meadow.export.conversion import converting
from meadow.export.converters import Converter
from meadow.export.keras_light.head import Place, call_model
from meadow.export.runtimes import LiteModel
from meadow.export.source_model import SourceModel
from meadow.export.synthetic_inputs import synthetic_inputs
from meadow.export.to_litert import to_litert
from meadow.trainer.errors import Refusal
from meadow.trainer.front.base import are_close
from meadow.trainer.numpy.description import not_light
from meadow.trainer.tensorflow.learner import Learner

EXAMPLES = 4
TOLERANCE = 1e-4  # of the largest feature


def convert_front(learner: Learner, places: list[Place]) -> bytes:
    """Return the LiteRT model that gives the tensors at these `places`. It takes inputs as the encoder scales them."""

    def features(inputs: list[Any], training: bool = False) -> list[Any]:
        tensors = list(map(tf.convert_to_tensor, inputs))
        calls = {each.key: each for each in record_calls(learner.model, lambda: call_model(learner, tensors, training))}
        if not all(key in calls for key, _ in places):
            raise not_light("it calls other layers in training than outside it", "Call the same layers in both.")
        return [calls[key].tensors[at] for key, at in places]

    subject = SourceModel(learner.model, learner.inputs, learner.definition["schema"])
    examples = synthetic_inputs(subject, EXAMPLES)
    scaled, weights = subject.graph.scaled(examples), learner.weights.flat()
    expected = features(scaled)
    in_training = features(scaled, training=True)
    learner.weights.set_flat(weights)  # that call may have moved a batch normalization's statistics
    if not _are_same(in_training, expected):
        problem = "its frozen layers give other outputs in training than outside it"
        raise not_light(problem, "Remove any augmentation, and call the frozen model with training=False.")
    names = [f"features_{at}" for at in range(len(places))] if len(places) > 1 else None
    graph = subject.graph.unscaled()._replace(function=features, output_names=names)
    try:
        with converting(subject, Converter("litert"), examples):
            content = to_litert(graph)
            found = LiteModel(content).predict_all(scaled)
    except Refusal as refusal:
        raise not_light(str(refusal), refusal.hint) from None
    if not _are_same(found, expected):
        problem = "in LiteRT, one example at a time, its frozen layers give other outputs than in Keras"
        raise not_light(problem, "fleet export --layers shows where.")
    return content


def _are_same(found: list[Any], expected: list[Any]) -> bool:
    return all(are_close(np.asarray(a), np.asarray(b), TOLERANCE) for a, b in zip(found, expected, strict=True))
