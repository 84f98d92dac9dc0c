"""A model's training loss, in two parts: the one that depends on examples, and the penalty on its weights."""

from contextlib import ExitStack
from typing import Any, Dict, List

import tensorflow as tf

from meadow.trainer.batches import Encoder
from meadow.trainer.tensorflow.class_weights import sample_weights
from meadow.trainer.tensorflow.patching import replaced
from meadow.trainer.tensorflow.step_wrappers import is_overridden

IS_KERAS_3 = hasattr(tf.keras, "ops")


class Loss:
    def __init__(self, model: Any, encoder: Encoder, schema: Dict[str, Any]) -> None:
        self._model, self._encoder, self._by_class = model, encoder, schema.get("class_weights")
        # A `compute_loss` of the user's own may do anything with the penalty, so there it stays in the example's loss.
        self._has_penalty_apart = not is_overridden(model, "compute_loss")

    def of(self, x: Any, y: Any, training: bool = True) -> Any:
        """Return the loss as Keras's `train_step` computes it, without the penalty. No metric is updated."""
        model = self._model
        weights = sample_weights(self._encoder, self._by_class, y) if self._by_class else None
        with self._without_metrics_and_penalty():
            takes_training = getattr(model, "_call_has_training_arg", True)
            outputs = model(x, training=training) if takes_training else model(x)
            if hasattr(model, "_compute_loss"):
                return model._compute_loss(x=x, y=y, y_pred=outputs, sample_weight=weights, training=training)
            if hasattr(tf.keras.Model, "compute_loss"):
                return model.compute_loss(x, y, outputs, weights)
            return model.compiled_loss(y, outputs, weights, regularization_losses=model.losses)

    def penalties(self) -> List[Any]:
        """Return the weight regularizers' losses. They depend on no data, so they need no clipping and no noise."""
        if not self._has_penalty_apart:
            return []
        if IS_KERAS_3:
            return list(self._model._get_regularization_losses())
        losses = (loss() for layer in self._model._flatten_layers() for loss in layer._callable_losses)
        return [loss for loss in losses if loss is not None]

    def _without_metrics_and_penalty(self) -> ExitStack:
        stack, layers = ExitStack(), list(self._model._flatten_layers())
        held = (each for layer in layers for each in [*getattr(layer, "_metrics", ()), *self._model.metrics])
        trackers = getattr(getattr(self._model, "_compile_loss", None), "metrics", ())
        for metric in {id(each): each for each in [*held, *trackers]}.values():
            stack.enter_context(replaced(vars(metric), {"update_state": lambda *_, **__: None}))
        if self._has_penalty_apart and IS_KERAS_3:
            stack.enter_context(replaced(vars(self._model), {"_get_regularization_losses": list}))
        elif self._has_penalty_apart:
            for layer in layers:
                stack.enter_context(replaced(vars(layer), {"_callable_losses": []}))
        return stack
