"""Loads the weights that `--from` names into a model."""

import tensorflow as tf

from meadow.trainer.errors import Refusal, summary
from meadow.trainer.npz import read_arrays
from meadow.trainer.tensorflow.blueprint import load_saved
from meadow.trainer.tensorflow.keras_2 import keras_2_config
from meadow.trainer.tensorflow.learner import Learner
from meadow.trainer.tensorflow.saving import has_scaling, with_scaling, without_scaling
from meadow.trainer.tensorflow.weights import Weights


def load_start(learner: Learner, path: str) -> None:
    if path.endswith(".npz"):
        learner.weights.set_all(read_arrays(path))
        return
    try:
        if not path.endswith(".weights.h5") and keras_2_config(path):
            learner.weights.set_all(Weights(load_saved(path)).all())
        elif has_scaling(path):
            _load_scaled(learner, path)
        else:
            learner.model.load_weights(path)
    except (ValueError, OSError, KeyError) as error:
        hint = "Start from weights of the same model."
        raise Refusal(f"the starting weights do not load into the model: {summary(error)}", hint) from None


def _load_scaled(learner: Learner, path: str) -> None:
    try:
        saved = tf.keras.models.load_model(path, compile=False)
    except (TypeError, ValueError):  # a layer of the user's own, which only their build_model can make
        with_scaling(learner.model, learner.definition["schema"]).load_weights(path)
    else:
        learner.weights.set_all(Weights(without_scaling(saved)).all())
