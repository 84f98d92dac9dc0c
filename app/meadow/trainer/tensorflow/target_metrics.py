"""Metrics for each target or label. They stay outside `compile`, so that every Keras names and weighs them alike."""

from contextlib import ExitStack, contextmanager
from functools import partial
from threading import get_ident
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence

import tensorflow as tf

from meadow.trainer.batches import Encoder, has_several_labels
from meadow.trainer.tensorflow.patching import replaced
from meadow.trainer.tensorflow.step_wrappers import STEPS, wrap

keras = tf.keras


class TargetMetric(NamedTuple):
    target: int  # its place among the targets
    metric: Any
    loss: Optional[Callable[..., Any]] = None  # if given, `metric` is the mean of this


class TargetMetrics:
    def __init__(self, metrics: Dict[str, TargetMetric], steps: Sequence[str] = STEPS) -> None:
        self._metrics, self._steps = list(metrics.values()), steps
        self.named = metrics
        self.by_name = {name: each.metric for name, each in metrics.items()}

    def attach(self, model: Any, encoder: Encoder) -> None:
        """Make the compiled model's steps update these metrics, and its `reset_metrics` reset them."""
        if not self._metrics:
            return
        recorder = OutputRecorder(model)
        vars(model)["_target_metrics"] = self  # for a light model's description

        def measured(step: Callable[[Any], Any], data: Any) -> Any:
            with recorder.recording() as seen:
                logs = step(data)
            # A step of the user's own may call the model several times, or inside another graph, or not at all.
            is_usable = len(seen) == 1 and _graph_of(seen[0]) is _graph_of(data[1])
            outputs = seen[0] if is_usable else model(data[0], training=False)
            self._update(encoder.by_target(data[1]), encoder.by_target(outputs))
            return logs

        def reset(original: Callable[[], None]) -> None:
            original()
            for each in self._metrics:
                each.metric.reset_state()

        for method in self._steps:
            wrap(model, method, measured)
        wrap(model, "reset_metrics", reset)

    def _update(self, targets: List[Any], outputs: List[Any]) -> None:
        for at, metric, loss in self._metrics:
            true, output = tf.cast(targets[at], "float32"), tf.cast(outputs[at], "float32")
            mask = getattr(outputs[at], "_keras_mask", None)
            weights = {} if mask is None else {"sample_weight": tf.cast(mask, "float32")}
            if len(output.shape) == 1:  # Keras would take the mean over the batch
                true, output = true[:, None], output[:, None]
            if loss is None:
                metric.update_state(true, output, **weights)
            else:
                values = loss(true, output)
                size = {"sample_weight": tf.cast(tf.shape(true)[0], "float32")}  # for a loss of the whole batch
                metric.update_state(values, **(weights if len(values.shape) else size))


class OutputRecorder:
    """Records what a model returns within a step, so that metrics need no second forward pass."""

    def __init__(self, model: Any) -> None:
        self._model, self._patch = model, ExitStack()
        self._seen: Dict[int, List[Any]] = {}  # by thread, since replicas take turns within their steps

    @contextmanager
    def recording(self) -> Iterator[List[Any]]:
        if not self._seen:
            self._patch.enter_context(replaced(vars(self._model), {"call": partial(self._record, self._model.call)}))
        try:
            yield self._seen.setdefault(get_ident(), [])
        finally:
            del self._seen[get_ident()]
            if not self._seen:
                self._patch.close()

    def _record(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        outputs = call(*arguments, **options)
        self._seen.get(get_ident(), []).append(outputs)
        return outputs


def _graph_of(tensors: Any) -> Any:
    return getattr(tf.nest.flatten(tensors)[0], "graph", None)


def label_metrics(schema: Dict[str, Any], encoder: Encoder, output: Any) -> TargetMetrics:
    """Return the metrics of each label under `target: labels` with a plain y, and none for any other lone target."""
    if not (has_several_labels(schema) and len(output.shape) == 2):
        return TargetMetrics({})
    logits = encoder.logits and encoder.places == "binary"  # under mse, an output is fitted to 0 or 1
    return TargetMetrics({"labels": TargetMetric(0, ByLabel(int(output.shape[1]), logits))})


class ByLabel(keras.metrics.Metric):  # type: ignore[misc, name-defined]
    """Each label's accuracy, precision, recall and cross-entropy, as vectors."""

    def __init__(self, labels: int, logits: bool) -> None:
        super().__init__(name="by_label", dtype="float32")
        self._logits = logits
        self._sums = self.add_weight(name="sums", shape=(6, labels), initializer="zeros")

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        if self._logits:
            says_yes, loss = y_pred > 0, tf.nn.sigmoid_cross_entropy_with_logits(y_true, y_pred)
        else:
            says_yes = y_pred > 0.5
            loss = keras.losses.binary_crossentropy(y_true[..., None], y_pred[..., None])
        yes = tf.cast(says_yes, "float32")
        right = tf.cast(tf.equal(yes, y_true), "float32")
        self._sums.assign_add(tf.reduce_sum([tf.ones_like(yes), right, yes, y_true, yes * y_true, loss], 1))

    def reset_state(self) -> None:
        self._sums.assign(tf.zeros(self._sums.shape))

    def result(self) -> Dict[str, Any]:
        count, right, predicted, true, found, loss = tf.unstack(tf.convert_to_tensor(self._sums))
        shares = {"accuracy": (right, count), "precision": (found, predicted), "recall": (found, true)}
        return {
            f"label_{name}": tf.math.divide_no_nan(*each) for name, each in dict(shares, loss=(loss, count)).items()
        }
