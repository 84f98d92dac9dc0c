"""Sums a batch's clipped per-example gradients.

One traced function gives one example's clipped gradient. It runs in a loop within the graph, which suits any
model and holds few gradients at once. `tf.vectorized_map` is little faster on a CPU, and loops over convolutions too.
"""

from typing import Any, List

import numpy as np
import tensorflow as tf

from meadow.trainer.errors import Refusal
from meadow.trainer.private.entropy import secret_seeds
from meadow.trainer.tensorflow.private.example_seeds import drawing_from
from meadow.trainer.tensorflow.private.loss import Loss
from meadow.trainer.tensorflow.private.refusals import require_no_state
from meadow.trainer.tensorflow.traced import Traced

CLIP = tf.TensorSpec([], "float32")
AT_ONCE = 2  # examples


class ClippedSum:
    def __init__(self, model: Any, loss: Loss, blank_batch: Any, xla: bool) -> None:
        """Trace the model. Raise Refusal if it changes any state."""
        self._model, self._loss, self._variables = model, loss, list(model.trainable_weights)
        one = tf.nest.map_structure(lambda each: tf.TensorSpec((1, *each.shape[1:]), each.dtype), blank_batch)
        self._of_one = self._traced_inline(*one, tf.TensorSpec([2], "int64"), CLIP)
        require_no_state(self._of_one.graph, model)
        if xla:  # of one example, so that each size of batch needs no compilation of its own
            checked = self._of_one
            self._of_one = tf.function(lambda *given: checked(*given), autograph=False, jit_compile=True)
        batch = tf.nest.map_structure(lambda each: tf.TensorSpec((None, *each.shape[1:]), each.dtype), blank_batch)
        self._signature = (*batch, tf.TensorSpec([None, 2], "int64"), CLIP)
        self._sum: Any = None

    def __call__(self, x: Any, y: Any, clip: float) -> Any:
        if self._sum is None:
            self._sum = Traced(tf.function(self._looped, autograph=False).get_concrete_function(*self._signature))
        seeds = secret_seeds(2 * len(tf.nest.flatten(y)[0])).reshape(-1, 2)
        return self._sum(x, y, seeds, np.float32(clip)).numpy()

    def _traced_inline(self, *signature: Any) -> Any:
        """Trace `_clipped`, and any `tf.function` of the user's anew: an earlier trace would use other seeds."""
        function, was_eager = tf.function(self._clipped), tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)
        try:
            return function.get_concrete_function(*signature)
        except TypeError:  # the user's function needs AutoGraph, which only its own trace applies
            tf.config.run_functions_eagerly(False)
            return tf.function(self._clipped).get_concrete_function(*signature)
        finally:
            tf.config.run_functions_eagerly(was_eager)

    def _clipped(self, x: Any, y: Any, seed: Any, clip: Any) -> Any:
        with drawing_from(seed), tf.GradientTape() as tape:
            loss = self._loss.of(x, y)
        return _clip(tape.gradient(loss, self._variables), self._variables, clip)

    def _looped(self, x: Any, y: Any, seeds: Any, clip: Any) -> Any:
        def add(at: Any, sums: List[Any]) -> Any:
            example = tf.nest.map_structure(lambda each: each[at][None], (x, y))
            gradients = self._of_one(*example, seeds[at], clip)
            return at + 1, [total + gradient for total, gradient in zip(sums, gradients)]

        zeros, count = [tf.zeros(each.shape) for each in self._variables], tf.shape(seeds)[0]
        sums = tf.while_loop(lambda at, _: at < count, add, (0, zeros), parallel_iterations=AT_ONCE)[1]
        return tf.concat([tf.reshape(each, [-1]) for each in sums], 0)


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def _clip(gradients: List[Any], variables: List[Any], clip: Any) -> List[Any]:
    if all(each is None for each in gradients):
        raise Refusal("no gradient reaches its weights", "Remove argmax, round or a cast to integers before the loss.")
    # An embedding's gradient lists a row once for each use, and has its true norm only when it is dense.
    dense = [
        tf.zeros(variable.shape) if each is None else tf.cast(tf.convert_to_tensor(each), "float32")
        for each, variable in zip(gradients, variables)
    ]
    norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(each) for each in dense]))
    factor = tf.where(tf.math.is_finite(norm), clip / tf.maximum(norm, clip), 0.0)
    return [tf.reshape(tf.math.multiply_no_nan(each, factor), v.shape) for each, v in zip(dense, variables)]
