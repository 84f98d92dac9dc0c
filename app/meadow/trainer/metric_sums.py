"""The metrics that `training.metrics` names, in NumPy. Each is a function of sums, so devices pool exactly.

They are defined as Keras defines them, so that a job reports the same figures in any framework.
"""

from typing import Any, Callable, Dict, NamedTuple, Optional, Tuple

import numpy as np

from meadow.trainer.measures import AUC_THRESHOLDS, EPSILON
from meadow.trainer.predictions import chosen_classes, probabilities

Sums = Dict[str, Any]


class Scored(NamedTuple):
    """Outputs and their targets, with a row for each example, pixel or step, and a column for each unit."""

    outputs: Any
    true: Any  # under `index`, a class for each row. Otherwise it has the outputs' shape
    form: str  # index, binary, class (an output fitted to the class's number) or values
    logits: bool
    classes: int

    def chances(self) -> Any:
        if self.form == "index":
            return probabilities(self.outputs, self.logits)
        return (1 + np.tanh(self.outputs / 2)) / 2 if self.logits else self.outputs

    def pairs(self) -> Tuple[Any, Any]:
        """Return the predictions and the truth in one shape. Classes become probabilities and one-hot rows."""
        is_index = self.form == "index"
        return self.chances(), self.true[:, None] == np.arange(self.outputs.shape[1]) if is_index else self.true

    def cells(self) -> Tuple[Any, Any]:
        """Return the probability and the truth of each yes or no. Of two classes, the second is the positive one."""
        chances, true = self.pairs()
        columns = slice(1, 2) if self.has_two_classes() else slice(None)
        return chances[:, columns], true[:, columns] > 0.5

    def has_two_classes(self) -> bool:
        return self.form == "index" and 2 in (self.classes, self.outputs.shape[1])


class Summed(NamedTuple):
    sums: Callable[[Scored], Sums]
    result: Callable[[Sums], Any]  # a number, a vector, or a dictionary of them by name


def _accuracy(batch: Scored) -> Any:
    if batch.form == "index":
        return batch.outputs.argmax(1) == batch.true
    if batch.form == "binary":
        return (batch.outputs > (0 if batch.logits else 0.5)) == (batch.true > 0.5)
    return chosen_classes(batch.outputs, "class", batch.classes or 2) == batch.true


def _top_5(batch: Scored) -> Any:
    own = np.take_along_axis(batch.outputs, batch.true[:, None], 1)
    return ((batch.outputs > own).sum(1) < 5) & np.isfinite(own[:, 0])


def _error(of: Callable[[Any, Any], Any]) -> Callable[[Scored], Any]:
    def values(batch: Scored) -> Any:
        said, true = batch.pairs()
        return of(said, true.astype("float64"))

    return values


def _share(part: Any, whole: Any) -> Any:
    return part / np.where(whole == 0, 1, whole)


def _outcomes(batch: Scored, highest: bool = False) -> Sums:
    """Count each column's outcomes. With `highest`, only the likeliest of more than two classes is a yes."""
    chances, true = batch.cells()
    is_choice = highest and batch.form == "index" and not batch.has_two_classes()
    yes = chances.argmax(1)[:, None] == np.arange(chances.shape[1]) if is_choice else chances > 0.5
    cells = {"true_positives": yes & true, "false_positives": yes & ~true, "false_negatives": ~yes & true}
    return {name: each.sum(0) for name, each in dict(cells, true_negatives=~yes & ~true).items()}


def _of_outcomes(result: Callable[..., Any], by_class: bool = False) -> Summed:
    def sums(batch: Scored) -> Sums:
        return {name: each if by_class else each.sum() for name, each in _outcomes(batch, by_class).items()}

    names = ("true_positives", "false_positives", "false_negatives", "true_negatives")
    return Summed(sums, lambda state: result(*(state[name] for name in names)))


def _mean_iou(tp: Any, fp: Any, fn: Any, tn: Any) -> Any:
    """Return the mean over the classes that occur. One column stands for two classes."""
    right, union = (np.append(tp, tn), np.append(tp, tn) + fp + fn) if len(tp) == 1 else (tp, tp + fp + fn)
    return _share(_share(right, union).sum(), (union > 0).sum())


def _histograms(batch: Scored) -> Sums:
    chances, true = batch.cells()
    bins, size = np.searchsorted(AUC_THRESHOLDS, chances.astype("float32")), len(AUC_THRESHOLDS) + 1
    return {name: np.bincount(bins[side], minlength=size) for name, side in (("negatives", ~true), ("positives", true))}


def _auc(state: Sums) -> Any:
    negatives, positives = state["negatives"], state["positives"]
    return _share((np.cumsum(negatives) - negatives / 2).dot(positives), negatives.sum() * positives.sum())


def _squares(batch: Scored) -> Sums:
    errors = _error(lambda said, true: np.square(said - true))(batch)
    return {"total": errors.sum(), "count": errors.size}


def _moments(batch: Scored) -> Sums:
    said, true = batch.pairs()
    parts = {"sum": true, "squared_sum": np.square(true), "total_mse": np.square(said - true)}
    return dict({name: each.sum(0) for name, each in parts.items()}, count=len(true))


def _r2(state: Sums) -> Any:
    """Return the mean of each column's R². A column that never varies scores 1 if it is predicted exactly, else 0."""
    spread = state["squared_sum"] - _share(np.square(state["sum"]), state["count"])
    varies = spread > 1e-12 * state["squared_sum"]
    return np.where(varies, 1 - _share(state["total_mse"], spread), state["total_mse"] == 0).mean()


def _label_sums(batch: Scored) -> Sums:
    if batch.logits:
        losses = np.logaddexp(0, batch.outputs) - batch.outputs * batch.true
    else:
        losses = -np.log(np.where(batch.true > 0.5, batch.outputs, 1 - batch.outputs).clip(EPSILON, 1))
    return dict(_outcomes(batch), loss=losses.sum(0))


def _by_label(state: Sums) -> Dict[str, Any]:
    found, right = state["true_positives"], state["true_positives"] + state["true_negatives"]
    count = right + state["false_positives"] + state["false_negatives"]
    return {
        "label_accuracy": _share(right, count),
        "label_precision": _share(found, found + state["false_positives"]),
        "label_recall": _share(found, found + state["false_negatives"]),
        "label_loss": _share(state["loss"], count),
    }


BY_LABEL = Summed(_label_sums, _by_label)

# Each metric is a Summed, or a function whose values are averaged.
OF_CHOICES: Dict[str, Any] = {"accuracy": _accuracy}
OF_INDICES: Dict[str, Any] = {"topkcategoricalaccuracy": _top_5}
OF_YES_OR_NO: Dict[str, Any] = {
    "auc": Summed(_histograms, _auc),
    "binaryaccuracy": lambda batch: np.equal(batch.cells()[0] > 0.5, batch.cells()[1]),
    "precision": _of_outcomes(lambda tp, fp, fn, tn: _share(tp, tp + fp)),
    "recall": _of_outcomes(lambda tp, fp, fn, tn: _share(tp, tp + fn)),
    "truepositives": _of_outcomes(lambda tp, fp, fn, tn: tp),
    "falsepositives": _of_outcomes(lambda tp, fp, fn, tn: fp),
    "falsenegatives": _of_outcomes(lambda tp, fp, fn, tn: fn),
    "truenegatives": _of_outcomes(lambda tp, fp, fn, tn: tn),
    "f1score": _of_outcomes(lambda tp, fp, fn, tn: _share(2 * tp, 2 * tp + fp + fn), by_class=True),
    "iou": _of_outcomes(lambda tp, fp, fn, tn: _share(tp, tp + fp + fn), by_class=True),
    "meaniou": _of_outcomes(_mean_iou, by_class=True),
}
OF_VALUES: Dict[str, Any] = {
    "mae": _error(lambda said, true: np.abs(said - true)),
    "mse": _error(lambda said, true: np.square(said - true)),
    "mape": _error(lambda said, true: 100 * np.abs(said - true) / np.abs(true).clip(EPSILON)),
    "msle": _error(lambda said, true: np.square(np.log1p(said.clip(EPSILON)) - np.log1p(true.clip(EPSILON)))),
    "rmse": Summed(_squares, lambda state: np.sqrt(_share(state["total"], state["count"]))),
    "r2score": Summed(_moments, _r2),
}
SYNONYMS = {
    **dict.fromkeys(["acc", "categoricalaccuracy", "sparsecategoricalaccuracy"], "accuracy"),
    "sparsetopkcategoricalaccuracy": "topkcategoricalaccuracy",
    "auroc": "auc",
    "f1": "f1score",
    "jaccardindex": "iou",
    "meanabsoluteerror": "mae",
    "meansquarederror": "mse",
    "meanabsolutepercentageerror": "mape",
    "meansquaredlogarithmicerror": "msle",
    "rootmeansquarederror": "rmse",
    "r2": "r2score",
}


def plain_name(name: str) -> str:
    """Return the one spelling that the tables here use for a metric's many."""
    plain = name.lower().replace("_", "")
    return SYNONYMS.get(plain, plain)


def is_known(name: str) -> bool:
    return any(plain_name(name) in table for table in (OF_CHOICES, OF_INDICES, OF_YES_OR_NO, OF_VALUES))


def summed_metric(name: str, form: str, classes: int) -> Optional[Any]:
    """Return the metric called `name`, or None if there is none for targets of this `form`."""
    tables = [OF_VALUES]
    tables += [OF_CHOICES] if form != "values" else []
    tables += [OF_INDICES] if form == "index" else []
    tables += [OF_YES_OR_NO] if form in ("index", "binary") or (form == "class" and classes == 2) else []
    return next((table[plain_name(name)] for table in tables if plain_name(name) in table), None)
