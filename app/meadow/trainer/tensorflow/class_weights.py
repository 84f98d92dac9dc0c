"""Weighs each training example by its class, as Keras's `fit(class_weight=...)` does."""

from typing import Any, Dict

import numpy as np
import tensorflow as tf

from meadow.trainer.batches import Encoder, Examples
from meadow.trainer.errors import Refusal
from meadow.trainer.importance import importance
from meadow.trainer.tensorflow.objective import for_each_example
from meadow.trainer.tensorflow.step_wrappers import is_overridden, trial_graph, wrap

READS_NO_VALUES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
OR_REMOVE = "Or remove training.class_weight."


class ClassWeights:
    def __init__(self, model: Any, encoder: Encoder, schema: Dict[str, Any]) -> None:
        """Give the compiled model's `train_step` a sample weight for each example."""
        self._encoder, self._schema = encoder, schema
        self._by_class = tf.Variable(schema["class_weights"], trainable=False, dtype="float32")
        wrap(model, "train_step", lambda step, data: step((*data, self._sample_weights(data[1]))))

    def scale_for(self, examples: Examples) -> None:
        """Divide the weights by the importance of a device with these training examples."""
        factor = importance(self._encoder.class_counts(examples), self._schema)
        self._by_class.assign(np.divide(self._schema["class_weights"], factor).astype("float32"))

    def _sample_weights(self, targets: Any) -> Any:
        return sample_weights(self._encoder, self._by_class, targets)


def sample_weights(encoder: Encoder, by_class: Any, targets: Any) -> Any:
    """Return the weight of each example's class."""
    (targets,) = encoder.ordered(targets)
    indices = tf.argmax(targets, -1) if encoder.labels == "one_hot" else tf.cast(tf.reshape(targets, [-1]), "int32")
    return tf.gather(tf.convert_to_tensor(by_class, "float32"), indices)


def require_weighable(model: Any, encoder: Encoder, loss: Any) -> None:
    """Raise Refusal if the model would fail on sample weights, or train as if they were all equal."""
    x, y = encoder.blank_batch()
    own = [method for method in ("train_step", "compute_loss") if is_overridden(model, method)]
    if own and trial_graph(lambda *data: type(model).train_step(model, data), x, y):  # or the real step will say why
        graph = trial_graph(lambda *data: type(model).train_step(model, data), x, y, np.ones(2, "float32"))
        if not (graph and _reaches_gradients(graph.inputs[len(tf.nest.flatten((x, y)))])):
            fault = "ignores" if graph else "cannot take"
            raise Refusal(
                f"class weights need sample weights, which the model's {own[0]} {fault}",
                "In train_step, unpack `x, y, sample_weight = data`. Multiply each example's loss by sample_weight. "
                + OR_REMOVE,
            )
    elif not own and loss is None:
        raise Refusal(
            "class weights apply to a compiled loss, and the model has none", f"Compile it with one. {OR_REMOVE}"
        )
    if _is_of_the_whole_batch(loss, model, encoder):  # Keras would only multiply it by the batch's mean weight
        raise Refusal(
            "class weights need a loss for each example, and the model's loss gives one for the whole batch",
            f"In that loss, take the mean with axis=-1. {OR_REMOVE}",
        )


def _is_of_the_whole_batch(loss: Any, model: Any, encoder: Encoder) -> bool:
    if not callable(loss) or isinstance(for_each_example(loss), tf.keras.losses.Loss):  # it weighs examples itself
        return False
    x, y = tf.nest.map_structure(tf.constant, encoder.blank_batch())
    (outputs,), (targets,) = encoder.ordered(model(x, training=False)), encoder.ordered(y)
    return not len(for_each_example(loss)(tf.cast(targets, "float32"), tf.cast(outputs, "float32")).shape)


def _reaches_gradients(tensor: Any) -> bool:
    waiting, seen = list(tensor.consumers()), set()
    while waiting:
        operation = waiting.pop()
        if operation.name not in seen and operation.type not in READS_NO_VALUES:
            if "gradient_tape/" in operation.name or "gradients/" in operation.name:
                return True
            seen.add(operation.name)
            waiting += [consumer for output in operation.outputs for consumer in output.consumers()]
    return False
