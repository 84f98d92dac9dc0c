"""The metrics that stored models are compared by. Each is a function of sums over examples, so devices pool exactly.

They are computed from predictions, and not by a model's own loss or metrics, so that they mean the same for any model.
"""

from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from meadow.trainer.score_histogram import LAST_BIN, bins_of

EPSILON = 1e-7  # Keras's
AUC_THRESHOLDS = (np.arange(1, 199) / 199).astype("float32")  # Keras's

# What examples add to a measure's sums: the places and the amounts, both with a row for each example.
Additions = Tuple[Any, Any]


class Choices(NamedTuple):
    """A batch of choices between classes. The axes are the example, the place in it, and the class."""

    chances: Any
    true: Any
    chosen: Any  # -1 for an output that stands for no class
    is_labelled: Any = None  # of each place, where some have no label

    def cells(self) -> Tuple[Any, Any]:
        """Return the probability and the truth of each yes or no. Of two classes, the second is the positive one."""
        count, classes = len(self.true), self.chances.shape[-1] - 1  # the last stands for those that no model has
        if classes == 2:
            return self.chances[..., 1], self.true == 1
        return self.chances.reshape(count, -1), (self.true[..., None] == np.arange(classes + 1)).reshape(count, -1)

    def chance_of_truth(self) -> Any:
        return np.take_along_axis(self.chances, self.true[..., None], -1)


class Values(NamedTuple):
    """A batch of quantities, with a row for each example."""

    predicted: Any
    true: Any


class Reconstructions(NamedTuple):
    errors: Any  # a row for each example
    labels: Any  # 1 for an anomaly, 0 for normal and -1 for no label
    threshold: Optional[float]

    def scores(self) -> Any:
        return np.square(self.errors).mean(1)


class Measure(NamedTuple):
    higher_is_better: bool
    size: int  # how many sums it has
    add: Callable[[Any], Additions]
    result: Optional[Callable[[Any], Any]] = None  # from the sums over the number of examples. None for a plain mean
    slopes: Optional[Callable[[Any], Any]] = None  # the result's gradient, where differences would be too slow
    is_share: bool = False  # it lies between 0 and 1
    rests_on: Optional[Callable[[Any], Any]] = None  # which examples count for it, if only some do


def columns(*amounts: Any) -> Additions:
    """Add to each sum in turn the mean of an example's values."""
    means = np.stack([np.asarray(each, "float64").reshape(len(each), -1).mean(1) for each in amounts], 1)
    return np.broadcast_to(np.arange(len(amounts)), means.shape), means


def ratio(means: Any) -> Any:
    return means[0] / means[1]


def ratio_or_0(means: Any) -> Any:
    return means[0] / means[1] if means[1] else 0.0


def auc_of(bins: int, add: Callable[[Any], Additions], rests_on: Callable[[Any], Any]) -> Measure:
    """Return the area under the ROC curve, from a histogram of the negatives' scores and one of the positives'."""

    def beaten(counts: Any) -> Any:
        return (np.cumsum(counts) - counts / 2) / counts.sum()

    def result(means: Any) -> Any:
        return beaten(means[:bins]).dot(means[bins:]) / means[bins:].sum()

    def slopes(means: Any) -> Any:
        negatives, positives, area = means[:bins], means[bins:], result(means)
        by_side = [(1 - beaten(positives) - area) / negatives.sum(), (beaten(negatives) - area) / positives.sum()]
        return np.concatenate(by_side)

    return Measure(True, 2 * bins, add, result, slopes, True, rests_on)


def _of_cells(amounts: Callable[[Any, Any], List[Any]], rests_on: Callable[[Any], Any]) -> Measure:
    def add(batch: Choices) -> Additions:
        chances, is_true = batch.cells()
        return columns(*amounts(chances > 0.5, is_true))

    return Measure(True, 2, add, ratio_or_0, None, True, rests_on)


def _binned_cells(batch: Choices) -> Additions:
    chances, is_true = batch.cells()
    places = np.searchsorted(AUC_THRESHOLDS, chances.astype("float32")) + (len(AUC_THRESHOLDS) + 1) * is_true
    amounts, width = np.ones(places.shape), batch.chances.shape[-1]
    if places.shape != batch.true.shape:  # the column of the classes that no model has is no easy negative
        amounts[:, width - 1 :: width] = is_true[:, width - 1 :: width]
    return places, amounts


def _has_positive(batch: Choices) -> Any:
    return batch.cells()[1].any(1)


def _top_5(batch: Choices) -> Additions:
    own = batch.chance_of_truth()
    return columns(((batch.chances > own).sum(-1) < 5) & (own[..., 0] > 0))


def _macro_f1(classes: int) -> Measure:
    def add(batch: Choices) -> Additions:
        true, chosen = batch.true, batch.chosen % (classes + 1)
        places = np.concatenate([true, classes + 1 + true, classes + 1 + chosen], 1)
        return places, np.concatenate([2.0 * (batch.chosen == true), np.ones(true.shape), batch.chosen >= 0], 1)

    def result(means: Any) -> Any:
        right, both = means.reshape(2, -1)
        return np.divide(right, both, out=np.zeros(len(both)), where=both > 0).sum() / classes

    def slopes(means: Any) -> Any:
        right, both = means.reshape(2, -1)
        inverse = np.divide(1, both, out=np.zeros(len(both)), where=both > 0)
        return np.concatenate([inverse, -right * inverse**2]) / classes

    return Measure(True, 2 * (classes + 1), add, result, slopes, True)


def for_choices(classes: int) -> Dict[str, Measure]:
    f1 = _of_cells(lambda yes, true: [2 * (yes & true), 1 * yes + true], _has_positive)
    loss = Measure(False, 1, lambda batch: columns(-np.log(batch.chance_of_truth().clip(EPSILON, 1))))
    return {
        "accuracy": Measure(True, 1, lambda batch: columns(batch.chosen == batch.true), is_share=True),
        "error": Measure(False, 1, lambda batch: columns(batch.chosen != batch.true), is_share=True),
        "loss": loss,
        "crossentropy": loss,
        "top_k_categorical_accuracy": Measure(True, 1, _top_5, is_share=True),
        "precision": _of_cells(lambda yes, true: [yes & true, yes], _has_positive),
        "recall": _of_cells(lambda yes, true: [yes & true, true], _has_positive),
        "f1_score": f1 if classes == 2 else _macro_f1(classes),
        "auc": auc_of(len(AUC_THRESHOLDS) + 1, _binned_cells, _has_positive),
    }


def for_labelled_places(classes: int) -> Dict[str, Measure]:
    """Return the measures that are means over places, for a target in which only some places have a label."""

    def over_labelled(measure: Measure) -> Measure:
        def add(batch: Choices) -> Additions:
            alone = Choices(*(each.reshape(-1, 1, *each.shape[2:]) for each in batch[:3]))  # each place as an example
            return columns(measure.add(alone)[1].reshape(batch.true.shape) * batch.is_labelled, batch.is_labelled)

        return measure._replace(size=2, add=add, result=ratio, rests_on=lambda batch: batch.is_labelled.any(1))

    return {name: over_labelled(each) for name, each in for_choices(classes).items() if each.result is None}


def for_values() -> Dict[str, Measure]:
    def mean_of(error: Callable[[Any, Any], Any]) -> Measure:
        return Measure(False, 1, lambda batch: columns(error(batch.predicted, batch.true)))

    def r2_sums(batch: Values) -> Additions:
        return columns(np.square(batch.predicted - batch.true), batch.true, np.square(batch.true))

    def r2_slopes(means: Any) -> Any:
        variance = means[2] - means[1] ** 2
        return np.array([-variance, -2 * means[0] * means[1], means[0]]) / variance**2

    mae, mse = mean_of(lambda said, true: np.abs(said - true)), mean_of(lambda said, true: np.square(said - true))
    return {
        "mae": mae,
        "error": mae,
        "mse": mse,
        "loss": mse,
        "rmse": mse._replace(result=lambda means: np.sqrt(means[0])),
        "mape": mean_of(lambda said, true: 100 * np.abs(said - true) / np.abs(true).clip(EPSILON)),
        "msle": mean_of(lambda said, true: np.square(np.log1p(said.clip(EPSILON)) - np.log1p(true.clip(EPSILON)))),
        "r2_score": Measure(True, 3, r2_sums, lambda means: 1 - means[0] / (means[2] - means[1] ** 2), r2_slopes),
    }


def for_anomalies() -> Dict[str, Measure]:
    """Errors leave out the labelled anomalies, which a better model reconstructs worse."""

    def is_anomaly(batch: Reconstructions) -> Any:
        return batch.labels == 1

    def error_of(power: int) -> Measure:
        def add(batch: Reconstructions) -> Additions:
            return columns((np.abs(batch.errors) ** power).mean(1) * ~is_anomaly(batch), ~is_anomaly(batch))

        return Measure(False, 2, add, ratio, rests_on=lambda batch: ~is_anomaly(batch))

    def flagged(label: int) -> Measure:
        def add(batch: Reconstructions) -> Additions:
            counts = (batch.labels == label) & (batch.threshold is not None)
            return columns(counts & (batch.scores() > (batch.threshold or 0)), counts)

        return Measure(label == 1, 2, add, ratio, None, True, lambda batch: batch.labels == label)

    def binned(batch: Reconstructions) -> Additions:
        places = bins_of(batch.scores()) + LAST_BIN + (2 * LAST_BIN + 1) * is_anomaly(batch)
        return places[:, None], 1.0 * (batch.labels >= 0)[:, None]

    errors = {"loss": error_of(2), "mse": error_of(2), "mae": error_of(1)}
    return dict(errors, auc=auc_of(2 * LAST_BIN + 1, binned, is_anomaly), recall=flagged(1), false_alarms=flagged(0))


def measures_for(kind: str, classes: Sequence[str]) -> Dict[str, Measure]:
    """Return the measures of a target, whose `kind` is classes, places, labelled_places, values or anomalies."""
    if kind == "labelled_places":
        return for_labelled_places(len(classes))
    if kind in ("classes", "places"):
        return for_choices(len(classes))
    return for_values() if kind == "values" else for_anomalies()
