"""DP-SGD's steps for a Keras model."""

from typing import Any, Dict, List, Optional

import numpy as np
import tensorflow as tf

from meadow.trainer.batches import Encoder
from meadow.trainer.inputs import Inputs
from meadow.trainer.private.steps import MOST_AT_ONCE, PrivateSteps
from meadow.trainer.tensorflow.backend import MACHINE_ERRORS
from meadow.trainer.tensorflow.optimizers import COMPILED, Optimizers
from meadow.trainer.tensorflow.private.gradients import ClippedSum
from meadow.trainer.tensorflow.private.loss import Loss
from meadow.trainer.tensorflow.private.refusals import require_plain_training, require_separate_examples
from meadow.trainer.tensorflow.schedule import unwrapped
from meadow.trainer.tensorflow.traced import Traced


class KerasPrivateSteps(PrivateSteps):
    def __init__(
        self, model: Any, definition: Dict[str, Any], inputs: Inputs, encoder: Encoder, optimizers: Optimizers
    ) -> None:
        """Raise Refusal if the model cannot train privately."""
        require_plain_training(model)
        self._model, self._optimizers, self._variables = model, optimizers, list(model.trainable_weights)
        self._loss = Loss(model, encoder, definition["schema"])
        self._clipped_sum = ClippedSum(model, self._loss, encoder.blank_batch(), definition.get("xla", False))
        if definition["code"] or definition.get("blueprint"):
            require_separate_examples(model, inputs)
            self.has_own_optimizer = vars(unwrapped(model.optimizer)).get("is_from_model", True)
        self._sizes = [int(np.prod(each.shape)) for each in self._variables]
        self.size = sum(self._sizes)
        self.piece = MOST_AT_ONCE
        self._descents: Dict[bool, Traced] = {}  # without FedProx's term, and with it
        self._proximal: List[Any] = []  # its strength and the round's starting weights, if it applies

    def start_round(self, learning_rate: Optional[float], mu: float, steps_before: int) -> None:
        self._proximal = []
        if mu:
            start = tf.concat([tf.reshape(tf.cast(each, "float32"), [-1]) for each in self._variables], 0)
            self._proximal = [tf.constant(mu, "float32"), start]
        if bool(mu) not in self._descents:
            signature = [tf.TensorSpec([self.size]), *map(tf.TensorSpec.from_tensor, self._proximal)]
            with self._optimizers.while_tracing():
                function = tf.function(self._descend).get_concrete_function(*signature)
            self._descents[bool(mu)] = Traced(function)
            self._optimizers.calls[COMPILED] += 1
        self._optimizers.start_round(steps_before, learning_rate)

    def clipped_sum(self, x: Any, y: Any, clip: float) -> Any:
        return self._clipped_sum(x, y, clip)

    def apply(self, gradient: Any) -> None:
        self._descents[bool(self._proximal)](gradient, *self._proximal)

    def end_round(self) -> Dict[str, Any]:
        return self._optimizers.end_round()

    def is_machine_error(self, error: Exception) -> bool:
        return isinstance(error, MACHINE_ERRORS)

    def _descend(self, gradient: Any, mu: Any = None, start: Any = None) -> None:
        variables, optimizer = self._variables, self._model.optimizer
        with tf.GradientTape() as tape:
            terms = [tf.reduce_sum(each) for each in self._loss.penalties()]
            if mu is not None:
                distances = [variable - first for variable, first in zip(variables, self._split(start))]
                terms += [tf.cast(mu, each.dtype) * tf.nn.l2_loss(each) for each in distances]
        gradients = self._split(gradient)
        if terms:
            more = tape.gradient(terms, variables)
            gradients = [g if other is None else g + tf.convert_to_tensor(other) for g, other in zip(gradients, more)]
        scale = getattr(optimizer, "scale_loss", tf.identity)  # under mixed precision, Keras 3's optimizer undoes it
        optimizer.apply_gradients([(scale(each), variable) for each, variable in zip(gradients, variables)])

    def _split(self, flat: Any) -> List[Any]:
        parts = zip(tf.split(flat, self._sizes), self._variables)
        return [tf.cast(tf.reshape(part, variable.shape), variable.dtype) for part, variable in parts]
