"""Describes a compiled Keras model's metrics for a light model, under the names that the other devices report."""

from typing import Any

import tensorflow as tf

from meadow.export.keras_light.losses import LOSSES, describe_loss, is_of_keras
from meadow.trainer.errors import Refusal
from meadow.trainer.numpy.description import Spec, not_light
from meadow.trainer.numpy.keras_metrics import FN, FP, TN, TP
from meadow.trainer.tensorflow.learner import Learner
from meadow.trainer.tensorflow.objective import own_compile_arguments
from meadow.trainer.tensorflow.target_metrics import ByLabel, TargetMetric

keras = tf.keras

# Each function's kind, with the options that it may have and their defaults.
ACCURACIES: dict[str, tuple[str, Spec]] = {
    "categorical_accuracy": ("accuracy", {}),
    "sparse_categorical_accuracy": ("accuracy", {}),
    "binary_accuracy": ("binary_accuracy", {"threshold": 0.5}),
    "top_k_categorical_accuracy": ("top_k", {"k": 5}),
    "sparse_top_k_categorical_accuracy": ("top_k", {"k": 5}),
}
COUNTS = {"TruePositives": TP, "FalsePositives": FP, "TrueNegatives": TN, "FalseNegatives": FN}
# Each class's kind, with the variable for each outcome that it counts.
AT_THRESHOLDS = {
    **{name: ("count", {"accumulator": outcome}) for name, outcome in COUNTS.items()},
    "Precision": ("precision", {TP: TP, FP: FP}),
    "Recall": ("recall", {TP: TP, FN: FN}),
    "AUC": ("auc", {each: each for each in COUNTS.values()}),
}
PLAIN = {"RootMeanSquaredError": "rmse", "R2Score": "r2"}
READ = ("name", "dtype", "thresholds", "num_thresholds", "average", "beta", "threshold")
ONLY_DEFAULTS = {"curve": "ROC", "summation_method": "interpolation", "class_aggregation": "uniform_average"}


def describe_metrics(learner: Learner, head: Spec) -> list[Spec]:
    if learner.definition["schema"].get("class_weights") and own_compile_arguments(learner.model).get(
        "weighted_metrics"
    ):
        raise not_light("its weighted_metrics would count the class weights", "Compile them as plain metrics.")
    added: dict[str, TargetMetric] = getattr(vars(learner.model).get("_target_metrics"), "named", {})
    outputs, described = head["outputs"], []
    for name, metric in learner.metrics._metrics.items():
        at, _, loss = added.get(name, (0, metric, None))
        reading = {"value": outputs[0]}
        if len(outputs) > 1:
            reading = {"value": outputs[at], "target": at}
        elif name in added and len(learner.encoder.parts) > 1:
            reading["column"] = at
        if name != "loss":
            spec = _of_loss(loss, reading, head, {}) if loss else _describe(name, metric, reading, head)
            described.append(spec | {"name": name})
    return described


def _of_loss(loss: Any, reading: Spec, head: Spec, options: Spec) -> Spec:
    spec = describe_loss(loss, reading, head, options)
    return reading | {"kind": "loss", "loss": spec, "value": spec["value"]}


def _describe(name: str, metric: Any, reading: Spec, head: Spec) -> Spec:
    spec, kind = reading | {"kind": "keras"}, type(metric)
    if kind is ByLabel:
        return spec | {"metric": "by_label", "logits": metric._logits, "clip": keras.config.epsilon()}
    if "adapts" in vars(kind):
        spec["probabilities"] = dict(zip(("labels", "logits", "classes"), kind.adapts, strict=True))
        kind = kind.__bases__[0]
    if not is_of_keras(kind):
        raise _lacking(name)
    if not isinstance(metric, keras.metrics.MeanMetricWrapper):
        return spec | _with_states(name, kind.__name__, metric)
    function = metric._fn
    options: Spec = metric._fn_kwargs
    if hasattr(function, "rounds_to_classes"):
        return spec | {"metric": "rounded_accuracy", "classes": function.rounds_to_classes}
    own = getattr(function, "__name__", "") if is_of_keras(function) else ""
    if own in LOSSES or isinstance(function, keras.losses.Loss):
        return _of_loss(function, reading, head, options)
    if own not in ACCURACIES or any(value and key not in ACCURACIES[own][1] for key, value in options.items()):
        raise _lacking(name)
    return spec | ACCURACIES[own][1] | options | {"metric": ACCURACIES[own][0]}


def _with_states(name: str, kind: str, metric: Any) -> Spec:
    if kind not in (*AT_THRESHOLDS, *PLAIN, "F1Score", "FBetaScore"):
        raise _lacking(name)
    for key, value in metric.get_config().items():
        is_unset = value is None or value is False or (key, value) == ("num_regressors", 0)
        if not (key in READ or is_unset or ONLY_DEFAULTS.get(key) == value):
            raise not_light(f"NumPy lacks the `{key}` of the metric {name!r}", "Leave that option at its default.")
    if kind in AT_THRESHOLDS:
        own, variables = AT_THRESHOLDS[kind]
        return {"metric": own, "variables": variables, "thresholds": [float(each) for each in metric.thresholds]}
    if kind in PLAIN:
        return {"metric": PLAIN[kind]}
    return {"metric": "f_score", "average": metric.average, "beta": metric.beta, "threshold": metric.threshold}


def _lacking(name: str) -> Refusal:
    fix = "Use Keras's usual metrics, such as accuracy, AUC, precision, recall, f1_score, mae or r2_score."
    return not_light(f"NumPy lacks the metric {name!r}", fix)
