"""Chooses the loss and metrics: the model's own, else the settings', else what suits the data."""

from typing import Any, Dict, List, NamedTuple, Optional

import numpy as np
import tensorflow as tf

from meadow.trainer.errors import Refusal, summary

keras = tf.keras

CROSS_ENTROPIES = {
    "binary_crossentropy": keras.losses.BinaryCrossentropy,
    "categorical_crossentropy": keras.losses.CategoricalCrossentropy,
    "sparse_categorical_crossentropy": keras.losses.SparseCategoricalCrossentropy,
}


class Objective(NamedTuple):
    arguments: Dict[str, Any]  # for `compile`
    labels: str  # how the loss wants its targets: index, one_hot, column or values
    logits: bool


def own_compile_arguments(model: Any) -> Dict[str, Any]:
    """What the user passed to `compile`, if they called it."""
    if getattr(model, "optimizer", None) is None:
        return {}
    if hasattr(model, "_compile_config"):
        config = model._compile_config.config
        own = {name: config[name] for name in ("loss", "loss_weights", "metrics", "weighted_metrics")}
    else:  # Keras before 2.12
        own = {
            "loss": model.compiled_loss._user_losses,
            "loss_weights": model.compiled_loss._user_loss_weights,
            "metrics": model.compiled_metrics._user_metrics,
            "weighted_metrics": model.compiled_metrics._user_weighted_metrics,
        }
    return {name: value for name, value in own.items() if value is not None}


def choose_objective(model: Any, output: Any, definition: Dict[str, Any]) -> Objective:
    """`output` is the model's answer to a batch: its width and range say what the last layer means."""
    schema, own = definition["schema"], own_compile_arguments(model)
    units = int(output.shape[-1]) if len(output.shape) > 1 else 1
    logits = not _is_probability(output, units)
    loss = own.get("loss") or _named_loss(definition["loss"] or _loss_for(schema, units), logits)
    labels = _label_form(loss, schema, units)
    _check_output(output, units, schema, labels, _name_of(loss))
    metrics = own.get("metrics")
    if metrics is None:
        names = definition["metrics"]
        if names is None:
            classifies = labels in ("index", "one_hot") or "binary" in _name_of(loss)
            names = ["accuracy" if classifies else "mae"]
        metrics = [_named_metric(name, labels, logits) for name in names]
    return Objective(dict(own, loss=loss, metrics=metrics), labels, logits)


def choose_optimizer(model: Any, named: Optional[Dict[str, Any]], learning_rate: Optional[float]) -> Any:
    """A new optimizer: the settings', else one like the model's own, else Adam."""
    own = getattr(model, "optimizer", None)
    rate = {} if learning_rate is None else {"learning_rate": learning_rate}
    if named is None and own is not None:
        own = getattr(own, "inner_optimizer", own)  # `compile` wraps it again for mixed precision
        optimizer = type(own).from_config(dict(own.get_config(), **rate))
    else:
        options = dict(named or {"name": "adam"}, **rate)
        name = options.pop("name")
        try:
            optimizer = type(keras.optimizers.get(name))(**options)
        except (ValueError, TypeError) as error:
            hint = "Use a Keras optimizer and its arguments, such as adam, rmsprop or {name: sgd, momentum: 0.9}."
            raise Refusal(f"training.optimizer: {summary(error)}", hint) from None
    if hasattr(optimizer, "jit_compile"):
        optimizer.jit_compile = False  # Keras 2.11 to 2.17 would use XLA on a GPU unasked
    return optimizer


def _is_probability(output: Any, units: int) -> bool:
    if hasattr(output, "_keras_logits"):  # left by softmax and sigmoid
        return True
    values = np.asarray(output, "float32")
    return bool(units > 1 and values.min() >= 0 and np.allclose(values.sum(-1), 1, atol=1e-2))


def _loss_for(schema: Dict[str, Any], units: int) -> str:
    if not schema["classes"]:
        return "mean_squared_error"
    return "binary_crossentropy" if units == 1 else "sparse_categorical_crossentropy"


def _named_loss(name: str, logits: bool) -> Any:
    if name in CROSS_ENTROPIES:
        return CROSS_ENTROPIES[name](from_logits=logits)
    try:
        return keras.losses.get(name)
    except ValueError:
        hint = "Use a Keras name, such as sparse_categorical_crossentropy or mse."
        raise Refusal(f"training.loss: Keras has no loss called {name!r}", hint) from None


def _named_metric(name: str, labels: str, logits: bool) -> Any:
    if name == "accuracy" and labels == "column":
        return keras.metrics.BinaryAccuracy(name=name, threshold=0.0 if logits else 0.5)
    if name != "accuracy":
        try:
            keras.metrics.get(name)
        except ValueError:
            hint = "Use Keras names, such as accuracy or mae."
            raise Refusal(f"training.metrics: Keras has no metric called {name!r}", hint) from None
    return name


def _name_of(loss: Any) -> str:
    return str(getattr(loss, "__name__", type(loss).__name__) if callable(loss) else loss).lower()


def _label_form(loss: Any, schema: Dict[str, Any], units: int) -> str:
    name = _name_of(loss)
    if not schema["classes"]:
        return "values"
    if "sparse" in name:
        return "index"
    if units == 1:
        return "column"
    return "one_hot" if schema["one_hot"] or "categorical" in name or "binary" in name else "index"


def _check_output(output: Any, units: int, schema: Dict[str, Any], labels: str, loss: str) -> None:
    classes = len(schema["classes"])
    shape: List[int] = list(output.shape[1:]) or [1]
    if labels == "values":
        # Keras would broadcast one number against many, and train on nonsense.
        if "sparse" not in loss and np.prod(shape) != np.prod(schema["output_shape"]):
            raise Refusal(
                f"the model's output has the shape {tuple(shape)}, but a target has {tuple(schema['output_shape'])}",
                "Change the last layer to match. If the targets are labels, set training.target to 'classes'.",
            )
    elif (units < classes and labels != "column") or (units == 1 and classes > 2 and "binary" in loss):
        raise Refusal(
            f"the model has {units} output(s), but the data has {classes} classes",
            f"End it with Dense({classes}). If the targets are quantities, set training.target to 'values'.",
        )
