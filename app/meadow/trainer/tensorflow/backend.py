"""The trainer's backend for TensorFlow, with Keras 2 or Keras 3."""

from typing import Any, Dict, List, MutableMapping, Optional, Sequence
from weakref import WeakKeyDictionary

import tensorflow as tf

from meadow.trainer.backend import Backend, BaseLearner
from meadow.trainer.inputs import input_shape
from meadow.trainer.tensorflow.blueprint import describe_saved, load_saved
from meadow.trainer.tensorflow.gpu import configure_gpus, describe_gpus
from meadow.trainer.tensorflow.learner import Learner
from meadow.trainer.tensorflow.models import build_model
from meadow.trainer.tensorflow.pretrained import without_fetching
from meadow.trainer.tensorflow.resizing import grow, has_grown
from meadow.trainer.tensorflow.start_weights import load_start
from meadow.trainer.tensorflow.tf_data import read_tf_data
from meadow.trainer.tensorflow.tuning import Tuner
from meadow.trainer.tensorflow.weights import Weights

# These come from a driver or a missing kernel. They quote no data, and the operator needs their text.
MACHINE_ERRORS = (
    tf.errors.InternalError,
    tf.errors.UnimplementedError,
    tf.errors.NotFoundError,
    tf.errors.FailedPreconditionError,
)


class TensorFlowBackend(Backend):
    def __init__(self) -> None:
        self._tuners: MutableMapping[BaseLearner, Tuner] = WeakKeyDictionary()  # a simulation tunes many times

    def versions(self) -> Dict[str, str]:
        return {"tensorflow": tf.__version__}

    def configure_gpus(self, **options: Any) -> List[str]:
        return configure_gpus(tf.config, **options)

    def describe_gpus(self) -> List[Dict[str, Any]]:
        return describe_gpus(tf.config)

    def seed(self, seed: int) -> None:
        tf.random.set_seed(seed)

    def read_datasets(self, loaded: Any, place: str) -> Any:
        return read_tf_data(loaded, place)

    def describe_saved(self, path: str, has_loss_setting: bool) -> Dict[str, Any]:
        return describe_saved(path, has_loss_setting)

    def input_shape(self, definition: Dict[str, Any]) -> List[Optional[int]]:
        with without_fetching():
            return input_shape(build_model(definition))

    def initial_learner(
        self, definition: Dict[str, Any], start: Optional[str], saved: Optional[str], earlier: Optional[Dict[str, Any]]
    ) -> Learner:
        learner = Learner(definition)
        if start is not None and earlier and has_grown(earlier, definition["schema"]):
            before = Learner(dict(definition, schema=earlier))
            load_start(before, start)
            grow(before, learner)
        elif start is not None:
            load_start(learner, start)
        elif saved and not saved.lower().endswith(".json"):
            learner.weights.set_all(Weights(load_saved(saved)).all())
        return learner

    def build_learner(self, definition: Dict[str, Any], gpus: Sequence[str]) -> Learner:
        with without_fetching():
            return Learner(definition, gpus)

    def may_quote_data(self, error: BaseException) -> bool:
        # Tracing sees no values, and its errors are the ones that differ from one TensorFlow to another.
        return isinstance(error, tf.errors.OpError) and not isinstance(error, MACHINE_ERRORS)

    def tuner(self, learner: BaseLearner) -> Tuner:
        if learner not in self._tuners:
            if isinstance(learner, Learner) and "+" not in learner.computed_on:
                self._tuners[learner] = Tuner(learner)
            else:  # a model that is spread over several GPUs is tuned as a copy on one
                copy = self.build_learner(learner.definition, ())
                copy.weights.set_frozen(learner.weights.frozen())
                self._tuners[learner] = Tuner(copy)
        return self._tuners[learner]
