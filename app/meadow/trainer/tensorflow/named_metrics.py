"""The metrics that `training.metrics` names, fitted to the model's outputs and to the labels' form."""

from typing import Any, Tuple

import tensorflow as tf

from meadow.trainer.errors import Refusal

keras = tf.keras

# These compare a probability with a label of 0 or 1.
YES_OR_NO = (
    *("AUC", "Precision", "Recall", "F1Score", "BinaryAccuracy"),
    *("TruePositives", "TrueNegatives", "FalsePositives", "FalseNegatives"),
)
ONE_HOT = ("CategoricalAccuracy", "TopKCategoricalAccuracy")


def named_metric(name: str, labels: str, logits: bool, classes: int) -> Any:
    """Return the metric called `name`, or a name that `compile` takes.

    `labels` is index, one_hot, column, binary or values. `classes` is 0 unless each example has exactly one class.
    """
    if name in ("accuracy", "acc"):
        is_binary = labels in ("column", "binary")
        return keras.metrics.BinaryAccuracy(name=name, threshold=0.0 if logits else 0.5) if is_binary else name
    spelled = next((each for each in YES_OR_NO + ONE_HOT if each.lower() == name.lower().replace("_", "")), name)
    try:
        metric = keras.metrics.get(spelled)
    except ValueError:
        hint = "Use Keras names, such as accuracy, AUC or mae."
        raise Refusal(f"training.metrics: Keras has no metric called {name!r}", hint) from None
    if spelled in ONE_HOT and labels == "index":
        return getattr(keras.metrics, "Sparse" + spelled)(name=name)
    if spelled in YES_OR_NO and labels != "values":
        is_choice = labels in ("index", "one_hot")
        kind = _on_probabilities(type(metric), labels, logits, classes) if is_choice or logits else type(metric)
        # Without a threshold, F1Score takes the highest output as positive, and a lone output is always the highest.
        needs_threshold = spelled == "F1Score" and not (is_choice and classes != 2)
        return kind(name=name, **({"threshold": 0.5} if needs_threshold else {}))
    # Keras 2 would name the metric after its class, with a number.
    return type(metric)(name=name) if isinstance(metric, keras.metrics.Metric) and not hasattr(keras, "ops") else name


def metric_object(given: Any, labels: str, logits: bool, classes: int) -> Tuple[str, Any]:
    """Return the name and the Metric for a name, a function or a Metric. `labels` may also be `class`."""
    if given in ("accuracy", "acc") and labels in ("index", "one_hot", "class"):
        kinds = {"index": keras.metrics.sparse_categorical_accuracy, "one_hot": keras.metrics.categorical_accuracy}
        return given, keras.metrics.MeanMetricWrapper(kinds.get(labels, _rounded_accuracy(classes)), name=given)
    metric = (
        named_metric(given, labels.replace("class", "column"), logits, classes) if isinstance(given, str) else given
    )
    metric = keras.metrics.get(metric) if isinstance(metric, str) else metric
    if not isinstance(metric, keras.metrics.Metric):
        name = getattr(metric, "__name__", None) or getattr(metric, "name", type(metric).__name__)
        metric = keras.metrics.MeanMetricWrapper(metric, name=name.strip("<>"))
    return given if isinstance(given, str) else metric.name, metric


def _rounded_accuracy(classes: int) -> Any:
    def rounded_accuracy(y_true: Any, y_pred: Any) -> Any:
        return tf.cast(tf.clip_by_value(tf.round(y_pred), 0, classes - 1) == y_true, "float32")

    vars(rounded_accuracy)["rounds_to_classes"] = classes  # for a light model's description
    return rounded_accuracy


def _on_probabilities(kind: Any, labels: str, logits: bool, classes: int) -> Any:
    """Subclass the metric `kind` to convert outputs to probabilities. Of two classes, the second is positive."""

    class OnProbabilities(kind):  # type: ignore[misc]
        adapts = (labels, logits, classes)  # for a light model's description

        def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
            y_pred, units = tf.cast(y_pred, "float32"), y_pred.shape[-1]
            if labels not in ("index", "one_hot"):
                return kind.update_state(self, y_true, tf.sigmoid(y_pred), sample_weight)
            y_pred = tf.reshape(tf.nn.softmax(y_pred) if logits else y_pred, [-1, units])
            if labels == "index":
                y_true = tf.one_hot(tf.cast(y_true, "int32"), units)
            columns = slice(1, 2) if 2 in (classes, units) else slice(None)
            return kind.update_state(
                self, tf.reshape(y_true, [-1, units])[:, columns], y_pred[:, columns], sample_weight
            )

    return OnProbabilities
