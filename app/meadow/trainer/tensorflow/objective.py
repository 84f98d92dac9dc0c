"""Chooses the loss and metrics: the model's own, else the settings', else what suits the data."""

import re
from contextlib import ExitStack
from functools import partial
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

import numpy as np
import tensorflow as tf

from meadow.trainer.batches import ONE_OUTPUT, Arrangement, is_yes_or_no
from meadow.trainer.errors import Refusal, summary
from meadow.trainer.inputs import Inputs
from meadow.trainer.loss_names import name_of, unit_weight
from meadow.trainer.tensorflow import probing
from meadow.trainer.tensorflow.named_metrics import named_metric
from meadow.trainer.tensorflow.schedule import schedule_of, unwrapped, with_rate

keras = tf.keras

CROSS_ENTROPIES = {
    "binary_crossentropy": keras.losses.BinaryCrossentropy,
    "categorical_crossentropy": keras.losses.CategoricalCrossentropy,
    "sparse_categorical_crossentropy": keras.losses.SparseCategoricalCrossentropy,
}


class Objective(NamedTuple):
    arguments: Dict[str, Any]  # for `compile`
    labels: str  # how the loss wants its targets: index, one_hot, column, values, or input for an autoencoder
    logits: bool
    places: str = "values"  # how to read a target of several values: binary, index, one_hot, or values for quantities
    notes: Tuple[str, ...] = ()

    @property
    def form(self) -> str:
        """The form of the targets, as `named_metric` takes it."""
        return self.places if self.labels == "values" else self.labels

    @property
    def usual_metric(self) -> str:
        is_choice = self.form in ("index", "one_hot", "binary") or "binary" in name_of(self.arguments["loss"])
        return "accuracy" if is_choice else "mae"


def own_compile_arguments(model: Any) -> Dict[str, Any]:
    """Return the arguments that the user passed to `compile`, if they called it."""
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


def for_one_output(own: Dict[str, Any]) -> Dict[str, Any]:
    """Return the user's `compile` arguments without the dictionary or list that names the model's only output."""
    flat = {name: tf.nest.flatten(given) for name, given in own.items()}
    for name in flat.keys() & {"loss", "loss_weights"}:
        if len(flat[name]) != 1:
            problem = f"compile's {name} has {len(flat[name])} entries, but the model has one output"
            raise Refusal(problem, "Give it one, or give the model an output for each target.")
        (flat[name],) = flat[name]
    return flat


def choose_objective(
    model: Any,
    output: Any,
    definition: Dict[str, Any],
    inputs: Optional[Inputs] = None,
    arrangement: Arrangement = ONE_OUTPUT,
) -> Objective:
    """Choose the loss and metrics. `output` is the model's for a batch, and shows what its last layer means."""
    schema, own = definition["schema"], own_compile_arguments(model)
    inputs = inputs or Inputs(schema, model)
    if arrangement.kind:  # a dictionary or list of one output
        own = for_one_output(own)
    last_operation = partial(probing.last_operation, model, inputs)
    objective = objective_of(output, schema, own.get("loss"), definition["loss"], last_operation)
    loss, (_, labels, logits, places, _) = objective.arguments["loss"], objective
    lacks_loss = getattr(model, "optimizer", None) is not None and not (own.get("loss") or definition["loss"])
    if lacks_loss and schema.get("split") and probing.adds_its_own_loss(model, inputs):  # Meadow 0.2 added a default
        return Objective(own, labels, logits, places)
    check_output(output, schema, objective)
    if schema.get("horizon") and "loss" not in own:  # tiny readings would give gradients below Adam's epsilon
        own.setdefault("loss_weights", unit_weight(loss, schema))
    metrics, notes = own.get("metrics"), []
    if metrics is None:
        names = [objective.usual_metric] if definition["metrics"] is None else definition["metrics"]
        metrics = [named_metric(name, objective.form, logits, len(schema["classes"])) for name in names]
    elif objective.form == "binary" and units_of(output) > 1:
        notes = accuracy_warnings(metrics)
    return Objective(dict(own, loss=loss, metrics=metrics), labels, logits, places, tuple(notes))


def objective_of(
    output: Any, schema: Dict[str, Any], own_loss: Any, named_loss: Optional[str], last_operation: Callable[[], str]
) -> Objective:
    """Return the loss for one output and one target, and how to read them both."""
    units = units_of(output)
    has_labels = bool(schema["classes"] or schema.get("target_values"))
    is_probability = hasattr(output, "_keras_logits") or _sums_to_one(output, units)  # set by softmax and sigmoid
    logits = not (is_probability or (has_labels and last_operation() in ("Sigmoid", "Softmax")))
    loss = own_loss or _named_loss(named_loss or _loss_for(schema, output, units, last_operation), logits)
    labels, places = _label_form(loss, schema, units), _place_form(loss, schema)
    if labels == "column" and logits and re.search("squared_?(log|error)|absolute|^m[sa]e$|huber|cosh", name_of(loss)):
        logits, places = False, "class"  # the output is fitted to the class's number
    return Objective({"loss": loss}, labels, logits, places)


def choose_optimizer(model: Any, named: Optional[Dict[str, Any]], learning_rate: Optional[float]) -> Any:
    """Return an optimizer that has taken no step: the settings', else the model's own or a copy of it, else Adam."""
    own = getattr(model, "optimizer", None)
    rate = {} if learning_rate is None else {"learning_rate": learning_rate}
    if named is None and own is not None:
        optimizer = _unused(own, learning_rate)
    else:
        options = dict(named or {"name": "adam"}, **rate)
        name = options.pop("name")
        try:
            if isinstance(options.get("learning_rate"), dict):
                options["learning_rate"] = keras.optimizers.schedules.deserialize(options["learning_rate"])
            elif type(options.get("learning_rate")) is int:  # Keras 3 takes only a float
                options["learning_rate"] = float(options["learning_rate"])
            optimizer = type(keras.optimizers.get(name))(**options)
        except (ValueError, TypeError) as error:
            hint = "Use a Keras optimizer and its arguments, such as adam, rmsprop or {name: sgd, momentum: 0.9}."
            raise Refusal(f"training.optimizer: {summary(error)}", hint) from None
    vars(unwrapped(optimizer))["is_from_model"] = named is None and own is not None
    if hasattr(optimizer, "jit_compile"):
        optimizer.jit_compile = False  # Keras 2.11 to 2.17 would use XLA on a GPU unasked
    return optimizer


def _unused(own: Any, learning_rate: Optional[float]) -> Any:
    """Return an unused optimizer: the user's own if possible, since a copy keeps only what `get_config` gives."""
    inner = unwrapped(own)
    schedule = schedule_of(inner)
    is_used = getattr(inner, "built", False) or getattr(inner, "_built", False) or getattr(inner, "_weights", None)
    if not is_used and (learning_rate is None or not schedule):
        if learning_rate is not None:
            inner.learning_rate = learning_rate
        return own
    with with_rate(inner, keras.optimizers.schedules.ExponentialDecay(1.0, 1, 1.0)) if schedule else ExitStack():
        config = inner.get_config()  # a schedule of the user's own may have no get_config
    copy = type(inner).from_config(dict(config, learning_rate=learning_rate or schedule or config["learning_rate"]))
    vars(copy).update({key: value for key, value in vars(inner).items() if key.startswith("_exclude_from")})
    return copy


def for_each_example(loss: Any) -> Any:
    """Return the loss as a function that does not reduce its values over the batch."""
    loss = keras.losses.get(loss) if isinstance(loss, str) else loss
    is_standard = isinstance(loss, keras.losses.Loss) and type(loss).__call__ is keras.losses.Loss.__call__
    return loss.call if is_standard else loss


def accuracy_warnings(own_metrics: Any) -> List[str]:
    """Return a warning if an output of several yes-or-no units is compiled with plain "accuracy"."""
    warning = (
        'Warning: with several outputs, Keras 3 takes the metric "accuracy" to compare only the highest. '
        'For several labels, compile the model with "binary_accuracy"'
    )
    return [warning] if {"accuracy", "acc"} & set(map(str, tf.nest.flatten(own_metrics))) else []


def units_of(output: Any) -> int:
    return int(output.shape[-1]) if len(output.shape) > 1 else 1


def _sums_to_one(output: Any, units: int) -> bool:
    values = np.asarray(output, "float32")
    return bool(units > 1 and values.min() >= 0 and np.allclose(values.sum(-1), 1, atol=1e-2))


def _loss_for(schema: Dict[str, Any], output: Any, units: int, last_operation: Callable[[], str]) -> str:
    if schema["classes"]:
        return "binary_crossentropy" if units == 1 else "sparse_categorical_crossentropy"
    if schema.get("target_values") and 1 < units == np.prod(output.shape[1:]) / np.prod(schema["output_shape"]):
        return "sparse_categorical_crossentropy"  # a class for each pixel, or for each place in a sequence
    if is_yes_or_no(schema):
        is_choice = _sums_to_one(output, units) and last_operation() != "Sigmoid"  # two sigmoids of 0 sum to 1 too
        return "categorical_crossentropy" if is_choice else "binary_crossentropy"
    return "mean_squared_error"


def _named_loss(name: str, logits: bool) -> Any:
    if name in CROSS_ENTROPIES:
        return CROSS_ENTROPIES[name](from_logits=logits)
    try:
        return keras.losses.get(name)
    except ValueError:
        hint = "Use a Keras name, such as sparse_categorical_crossentropy or mse."
        raise Refusal(f"training.loss: Keras has no loss called {name!r}", hint) from None


def _label_form(loss: Any, schema: Dict[str, Any], units: int) -> str:
    name = name_of(loss)
    if not schema["classes"]:
        return "values"
    if "sparse" in name:
        return "index"
    if units == 1:
        return "column"
    is_of_keras = isinstance(loss, str) or getattr(loss, "__module__", "").startswith("keras")
    is_one_hot = schema["one_hot"] or "categorical" in name or "binary" in name or is_of_keras
    return "one_hot" if is_one_hot or not _takes_indices(loss, units) else "index"


def _takes_indices(loss: Any, units: int) -> bool:
    """Whether a loss of the user's own takes class indices, and not one-hot rows.

    The trial batch's size differs from the number of classes, so that broadcasting cannot hide a mismatch.
    """
    count = 7 + (units == 7)
    try:
        loss(tf.zeros(count, "int32"), tf.fill([count, units], 1 / units))
    except Exception:  # the user's code may raise anything
        try:
            loss(tf.one_hot(tf.zeros(count, "int32"), units), tf.fill([count, units], 1 / units))
        except Exception:  # the real step will say why
            return True
        return False
    return True


def _place_form(loss: Any, schema: Dict[str, Any]) -> str:
    name = name_of(loss)
    if "sparse" in name or "categorical" in name:
        return "index" if "sparse" in name else "one_hot"
    return "binary" if "binary" in name and is_yes_or_no(schema) else "values"


def check_output(output: Any, schema: Dict[str, Any], objective: Objective) -> None:
    """Raise Refusal if the output's shape does not fit the target."""
    classes, units = len(schema["classes"]), units_of(output)
    labels, loss = objective.labels, name_of(objective.arguments["loss"])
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
            f'End it with Dense({classes}), or in build_model(schema) with Dense(len(schema["classes"])). '
            "If the targets are quantities, set training.target to 'values'.",
        )
