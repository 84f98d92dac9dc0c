"""Describes a compiled Keras model's losses and regularizers for a light model."""

from functools import partial
from typing import Any

import tensorflow as tf

from meadow.export.keras_light.head import Trace
from meadow.trainer.numpy.description import Spec, not_light
from meadow.trainer.tensorflow.learner import Learner
from meadow.trainer.tensorflow.objective import own_compile_arguments

keras = tf.keras

LOSSES = {
    "sparse_categorical_crossentropy": "crossentropy",
    "categorical_crossentropy": "crossentropy",
    "mean_squared_error": "mse",
    "mean_absolute_error": "mae",
    "mean_absolute_percentage_error": "mape",
    "mean_squared_logarithmic_error": "msle",
    **{name: name for name in ("binary_crossentropy", "huber", "log_cosh", "poisson", "hinge", "squared_hinge")},
    **{name: name for name in ("kl_divergence", "cosine_similarity")},
}
OPTIONS = {"from_logits": "logits", "label_smoothing": "smoothing", "delta": "delta"}
ONLY_DEFAULTS = {"axis": -1, "ignore_class": None}
SQUASHING = {"crossentropy": "softmax", "binary_crossentropy": "sigmoid"}
FIX = "Use one of Keras's usual losses, such as a cross-entropy, mse, mae or huber."


def is_of_keras(code: Any) -> bool:
    """Whether this function or class is Keras's own."""
    return str(getattr(code, "__module__", "")).startswith("keras.")


def describe_losses(learner: Learner, head: Spec) -> list[Spec]:
    compiled, outputs = own_compile_arguments(learner.model), head["outputs"]
    if compiled.get("loss") is None:
        raise not_light("it has no compiled loss", FIX)
    losses, weights = compiled["loss"], compiled.get("loss_weights", 1)
    if by_column := getattr(losses, "by_column", None):
        loss, shares = by_column
        columns = [{"value": outputs[0], "column": at, "weight": each / len(shares)} for at, each in enumerate(shares)]
        return [describe_loss(loss, column, head) for column in columns]
    each_one = learner.encoder.ordered if len(outputs) > 1 else tf.nest.flatten
    return [
        describe_loss(loss, {"value": value, "target": at, "weight": float(weight)}, head)
        for at, (value, loss, weight) in enumerate(zip(outputs, each_one(losses), each_one(weights), strict=True))
    ]


def describe_loss(loss: Any, reading: Spec, head: Spec, options: Spec | None = None) -> Spec:
    """Return the `reading` with the loss's kind and options. `loss` is a name, a function or an object."""
    function, options = _unwrapped(loss, options or {})
    name = getattr(function, "__name__", type(function).__name__)
    if not is_of_keras(function) or name not in LOSSES:
        raise not_light(f"NumPy lacks the loss {name}", FIX)
    spec = {"kind": LOSSES[name], "logits": False, "clip": keras.config.epsilon(), "delta": 1.0} | reading
    for key, value in options.items():
        if key in OPTIONS:
            spec[OPTIONS[key]] = value
        elif (key, value) not in ONLY_DEFAULTS.items():
            raise not_light(f"NumPy lacks the `{key}` of the loss {name}", "Leave that option at its default.")
    # Keras computes a cross-entropy from the logits behind a softmax or a sigmoid, unless the output has been cut.
    place = spec["value"] - head["inputs"]
    last = head["layers"][place] if place >= 0 and "column" not in spec else {}
    if spec["kind"] in SQUASHING and last.get("function") in SQUASHING.values():
        spec |= {"value": last["of"][0], "logits": True}
    return spec


def _unwrapped(loss: Any, options: Spec) -> tuple[Any, Spec]:
    """Return the function behind a loss, and its options."""
    if isinstance(loss, str):
        if loss in ("crossentropy", "ce"):
            raise not_light(f"the loss {loss!r} leaves its kind to Keras", "Give its full name.")
        loss = keras.losses.get(loss)
    if isinstance(loss, partial) and not loss.args:
        return loss.func, options | loss.keywords
    loss = getattr(loss, "__self__", loss)  # a loss's `call`
    if not (is_of_keras(type(loss)) and hasattr(loss, "fn")):
        return loss, options
    if loss.reduction not in ("sum_over_batch_size", "mean"):
        raise not_light(f"its loss has the reduction {loss.reduction!r}", "Leave that option at its default.")
    return loss.fn, options | loss._fn_kwargs


def describe_penalties(learner: Learner, trace: Trace) -> list[Spec]:
    penalties = []
    for variable in learner.model.trainable_weights:
        regularizer = variable.regularizer
        if variable.constraint is not None:
            raise not_light(f"NumPy lacks the constraint on {variable.path}", "Remove it.")
        if regularizer is None:
            continue
        if type(regularizer) not in (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2):
            raise not_light(f"NumPy lacks the regularizer of {variable.path}", "Use L1, L2 or L1L2.")
        strengths = {key: float(getattr(regularizer, key, 0)) for key in ("l1", "l2")}
        penalties.append({"tensor": trace.indices[id(variable)], **strengths})
    if trace.extra_losses != len(penalties):
        raise not_light("a layer adds a loss of its own", "Remove any activity_regularizer and add_loss.")
    return penalties
