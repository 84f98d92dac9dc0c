"""The steps of tuning a personal model on soft targets. They have their own optimizer, and leave the model's alone."""

from typing import Any, Dict, List, Optional, Tuple

import numpy as np
import tensorflow as tf

from meadow.trainer.backend import BaseTuner
from meadow.trainer.heads import ADAM_RATE, Head, heads_of, rate_for_adam
from meadow.trainer.tensorflow.learner import Learner
from meadow.trainer.tensorflow.schedule import schedule_of, unwrapped


class Tuner(BaseTuner):
    """Runs the model as in inference, so that synthetic inputs never reach batch normalisation's statistics."""

    def __init__(self, learner: Learner) -> None:
        self.weights, self._model, self._encoder = learner.weights, learner.model, learner.encoder
        self._blank = tf.nest.map_structure(tf.constant, learner.encoder.blank_batch()[0])
        outputs = learner.encoder.by_target(self._model(self._blank, training=False))
        self.heads = heads_of(learner.encoder, learner.definition["schema"], [each.shape[1:] for each in outputs])
        self._is_class = np.array([bool(head.classes) for head in self.heads for _ in range(head.width)])
        inputs = [tf.TensorSpec((None, *each.shape[1:]), each.dtype) for each in tf.nest.flatten(self._blank)]
        targets, weights = tf.TensorSpec([None, len(self._is_class)]), tf.TensorSpec([None])
        self._traced_predict = tf.function(self._predict, [inputs])
        self._traced_gradients = tf.function(self._input_gradients, [inputs, tf.TensorSpec([None], "int32")])
        self._traced_step = tf.function(self._step, [inputs, targets, weights, tf.TensorSpec([])])
        self._optimizer: Any = None
        self._fresh: List[Tuple[Any, Any]] = []  # each of the optimizer's variables, with its value before any step

    def predict(self, inputs: List[Any]) -> Any:
        return self._traced_predict(inputs).numpy()

    def input_gradients(self, inputs: List[Any], columns: Any) -> Tuple[Any, List[Any]]:
        reached, gradients = self._traced_gradients(inputs, columns.astype("int32"))
        return reached.numpy(), [gradients[at].numpy() if at in gradients else None for at in range(len(inputs))]

    def start(self, learning_rate: Optional[float]) -> float:
        if self._optimizer is None:
            self._optimizer = _built_adam(self._model.trainable_weights)
            variables = self._optimizer.variables
            self._fresh = [(each, each.numpy()) for each in (variables() if callable(variables) else variables)]
        for variable, value in self._fresh:
            variable.assign(value)
        own = unwrapped(self._model.optimizer)
        schedule = schedule_of(own)
        rate = learning_rate or (float(schedule(0)) if schedule else float(own.learning_rate.numpy()))
        return rate_for_adam(rate, type(own).__name__)

    def step(self, inputs: List[Any], targets: Any, weights: Any, learning_rate: float) -> None:
        self._traced_step(inputs, targets.astype("float32"), weights.astype("float32"), np.float32(learning_rate))

    def _columns(self, inputs: List[Any]) -> Any:
        """Return each class's log-probability, and each quantity in standard deviations."""
        outputs = self._encoder.by_target(self._model(tf.nest.pack_sequence_as(self._blank, inputs), training=False))
        flat = [tf.reshape(tf.cast(each, "float32"), [tf.shape(each)[0], -1]) for each in outputs]
        return tf.concat([_head_columns(head, flat[head.target][:, head.units]) for head in self.heads], 1)

    def _predict(self, inputs: List[Any]) -> Any:
        columns = self._columns(inputs)
        return tf.where(self._is_class, tf.exp(columns), columns)

    def _input_gradients(self, inputs: List[Any], columns: Any) -> Tuple[Any, Dict[int, Any]]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            reached = tf.reduce_sum(self._columns(inputs) * tf.one_hot(columns, len(self._is_class)), 1)
        gradients = enumerate(tape.gradient(reached, inputs))
        return reached, {at: tf.convert_to_tensor(each) for at, each in gradients if each is not None}

    def _step(self, inputs: List[Any], targets: Any, weights: Any, learning_rate: Any) -> None:
        variables, is_missing = self._model.trainable_weights, tf.math.is_nan(targets)
        targets = tf.where(is_missing, 0.0, targets)
        with tf.GradientTape() as tape:
            columns = self._columns(inputs)
            losses = tf.where(self._is_class, -targets * columns, tf.square(columns - targets))
            losses = tf.where(is_missing, 0.0, losses)
            penalties = [tf.reduce_sum(tf.cast(each, "float32")) for each in self._model.losses]
            loss = tf.add_n([tf.reduce_sum(tf.reduce_sum(losses, 1) * weights), *penalties])
        self._optimizer.learning_rate.assign(learning_rate)
        pairs = zip(tape.gradient(loss, variables), variables)
        self._optimizer.apply_gradients([pair for pair in pairs if pair[0] is not None])


def _head_columns(head: Head, values: Any) -> Any:
    if not head.classes:
        return values / head.deviation
    if head.units.stop - head.units.start == 1:
        values = tf.concat([tf.zeros_like(values) if head.logits else 1 - values, values], 1)
    return tf.nn.log_softmax(values if head.logits else tf.math.log(tf.maximum(values, 0) + 1e-20))


def _built_adam(variables: List[Any]) -> Any:
    optimizer = tf.keras.optimizers.Adam(ADAM_RATE)
    if hasattr(optimizer, "jit_compile"):
        optimizer.jit_compile = False  # Keras 2.11 to 2.17 would use XLA on a GPU unasked
    getattr(optimizer, "_create_all_weights", getattr(optimizer, "build", None))(variables)  # type: ignore[misc]
    return optimizer
