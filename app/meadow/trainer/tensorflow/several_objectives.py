"""Chooses a loss and metrics for each of several targets: the model's own, else the settings', else what suits it."""

import re
from functools import partial
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

import tensorflow as tf

from meadow.trainer.batches import Arrangement, Encoder
from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import Inputs
from meadow.trainer.loss_names import name_of, suits, unit_weight, unsuited
from meadow.trainer.several_targets import TargetsEncoder, target_schemas
from meadow.trainer.tensorflow import probing
from meadow.trainer.tensorflow.named_metrics import metric_object
from meadow.trainer.tensorflow.objective import (
    Objective,
    accuracy_warnings,
    check_output,
    for_each_example,
    for_one_output,
    objective_of,
    own_compile_arguments,
    units_of,
)
from meadow.trainer.tensorflow.outputs import for_each_output
from meadow.trainer.tensorflow.target_metrics import TargetMetric, TargetMetrics

keras = tf.keras


class Target(NamedTuple):
    schema: Dict[str, Any]  # as if it were the only target
    output: Any  # the model's for it, on a trial batch
    objective: Objective


def several_objectives(
    model: Any, outputs: Any, definition: Dict[str, Any], inputs: Inputs, arrangement: Arrangement, notes: List[str]
) -> Tuple[Dict[str, Any], Encoder, TargetMetrics]:
    """Return the arguments for `compile`, the encoder, and each target's metrics. Add any warnings to `notes`."""
    own, forms = own_compile_arguments(model), target_schemas(definition["schema"])
    ordered, lasts = arrangement.unpack(outputs), probing.last_operations(model, inputs, arrangement.unpack)
    is_single = len(ordered) == 1
    if is_single:
        if lasts == ["Softmax"]:
            hint = 'Each target has a unit of its own. End the model with a "sigmoid", or for quantities with nothing.'
            raise Refusal("the model ends in a softmax, so its targets would always add up to 1", hint)
        own, forms = for_one_output(own), [dict(form, target_values=[]) for form in forms]
        notes += accuracy_warnings(own.get("metrics")) if forms[0]["classes"] else []
        ordered, lasts = [ordered[0][:, at : at + 1] for at in range(len(forms))], lasts * len(forms)
        losses = [own.get("loss")] * len(forms)
    else:
        losses = for_each_output(model, arrangement, own, "loss")
    targets = [_target(*each, own, definition["loss"]) for each in zip(forms, ordered, lasts, losses)]
    if definition["loss"] and "loss" not in own:
        _require_use("loss", definition["loss"], targets)
    metrics: List[List[Any]]
    if is_single:
        arguments, metrics = dict(own, loss=own.get("loss") or _loss_of_columns(targets)), [[] for _ in targets]
        if "loss" in own and not _is_elementwise(own["loss"]):  # it needs every column, so each gets the usual loss
            targets = [_with_usual_loss(each) for each in targets]
    else:
        arguments = _arguments(model, arrangement, own, targets)
        metrics = _own_metrics(model, arrangement, own, targets)
    for name in (definition["metrics"] or ()) if "metrics" not in own else ():
        _require_use("metrics", name, targets)
        metrics = [[*given, *[name] * _suits(name, each.schema, each.output)] for given, each in zip(metrics, targets)]
    parts = [
        Encoder(form, inputs, objective.labels, tuple(output.shape[1:]), objective.logits, objective.places)
        for form, output, objective in targets
    ]
    return arguments, TargetsEncoder(definition["schema"], inputs, parts, arrangement), _metrics(targets, metrics)


def _target(
    form: Dict[str, Any], output: Any, last: str, own_loss: Any, own: Dict[str, Any], named: Optional[str]
) -> Target:
    if "loss" in own and own_loss is None:
        hint = "Add one, or remove that target and its output."
        raise Refusal(f"compile gives the target {form['name']!r} no loss, so it would not be trained", hint)
    if own_loss in ("crossentropy", "ce"):  # only `compile` knows these names
        own_loss = "binary_crossentropy" if units_of(output) == 1 else "categorical_crossentropy"
    named = named if named and _suits(named, form, output) else None
    objective = objective_of(output, form, own_loss, named, lambda: last)
    try:
        check_output(output, form, objective)
    except Refusal as refusal:
        raise Refusal(f"for the target {form['name']!r}, {refusal}", refusal.hint) from None
    return Target(form, output, objective)


def _suits(given: Any, form: Dict[str, Any], output: Any) -> bool:
    return suits(given, form, units_of(output))


def _require_use(setting: str, name: str, targets: List[Target]) -> None:
    if not any(_suits(name, each.schema, each.output) for each in targets):
        raise unsuited(setting, name, [each.schema for each in targets], "the model's compile")


def _weight(target: Target) -> float:
    return unit_weight(target.objective.arguments["loss"], target.schema)


def _arguments(model: Any, arrangement: Arrangement, own: Dict[str, Any], targets: List[Target]) -> Dict[str, Any]:
    """Return `compile`'s arguments for an output each, in the one form that every Keras reads alike."""
    weights = [
        given if given is not None else 1.0 if "loss" in own else _weight(each)
        for given, each in zip(for_each_output(model, arrangement, own, "loss_weights"), targets)
    ]
    pack = (arrangement if arrangement.kind is dict else arrangement._replace(kind=list)).pack
    losses = [each.objective.arguments["loss"] for each in targets]
    return {"loss": pack(losses), "loss_weights": pack(weights), "metrics": [], "weighted_metrics": []}


def _loss_of_columns(targets: List[Target]) -> Any:
    """Return the loss of an output with a unit for each target: the mean of the columns' weighted losses."""
    loss, weights = targets[0].objective.arguments["loss"], [_weight(each) for each in targets]
    return loss if set(weights) == {1} else _weighted(for_each_example(loss), weights)


def _weighted(loss: Callable[..., Any], weights: List[float]) -> Callable[..., Any]:
    def weighted_by_column(y_true: Any, y_pred: Any) -> Any:
        by_column = loss(tf.cast(y_true, "float32")[..., None], tf.cast(y_pred, "float32")[..., None])
        return tf.reduce_mean(by_column * tf.constant(weights, "float32"), -1)

    vars(weighted_by_column)["by_column"] = loss, weights  # for a light model's description
    return weighted_by_column


def _is_elementwise(loss: Any) -> bool:
    is_of_keras = isinstance(loss, str) or str(getattr(loss, "__module__", "")).startswith("keras")
    return is_of_keras and not re.search("cosine|categorical|dice|tversky", name_of(loss))


def _with_usual_loss(target: Target) -> Target:
    is_choice = target.schema["classes"] and target.objective.places != "class"
    loss = partial(keras.losses.binary_crossentropy, from_logits=target.objective.logits) if is_choice else "mse"
    return target._replace(objective=target.objective._replace(arguments={"loss": loss}))


def _own_metrics(model: Any, arrangement: Arrangement, own: Dict[str, Any], targets: List[Target]) -> List[List[Any]]:
    """Return the metrics that the user compiled for each target. One list for all goes to the targets that it suits."""
    metrics: List[List[Any]] = [[] for _ in targets]
    for argument in ("metrics", "weighted_metrics"):
        for found, given, target in zip(metrics, for_each_output(model, arrangement, own, argument), targets):
            for each in tf.nest.flatten(given):
                is_shared = given is own.get(argument)
                if is_shared and isinstance(each, str) and not _suits(each, target.schema, target.output):
                    continue
                found += [] if each is None else [each]
    return metrics


def _metrics(targets: List[Target], wanted: List[List[Any]]) -> TargetMetrics:
    metrics: Dict[str, TargetMetric] = {}
    for at, ((form, _, objective), given) in enumerate(zip(targets, wanted)):
        loss = for_each_example(objective.arguments["loss"])
        metrics[f"{form['name']}_loss"] = TargetMetric(at, keras.metrics.Mean(name="target_loss"), loss)
        labels = "class" if objective.places == "class" else objective.form
        for each in [*given, "accuracy" if form["classes"] else objective.usual_metric]:
            name, metric = metric_object(each, labels, objective.logits, len(form["classes"]))
            if any(metric is known.metric for known in metrics.values()):
                metric = type(metric).from_config(metric.get_config())
            metrics.setdefault(f"{form['name']}_{name}", TargetMetric(at, metric))
    return TargetMetrics(metrics)
