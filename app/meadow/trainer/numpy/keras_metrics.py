"""Keras's metrics, with the variables that Keras keeps, so that the server can add a light device's to the others'."""

from typing import Any, Callable, Dict, Tuple

import numpy as np

from meadow.trainer.metric_sums import Sums
from meadow.trainer.numpy.activations import log_softmax, sigmoid
from meadow.trainer.numpy.description import Spec
from meadow.trainer.numpy.losses import LOSSES

TP, FP, TN, FN = "true_positives", "false_positives", "true_negatives", "false_negatives"


def on_probabilities(spec: Spec, said: Any, true: Any) -> Tuple[Any, Any]:
    """Return a probability and a truth for each yes or no. Of two classes, the second is the positive one."""
    if spec["labels"] not in ("index", "one_hot"):
        return sigmoid(said), true
    units = said.shape[-1]
    chances = (np.exp(log_softmax(said)) if spec["logits"] else said).reshape(-1, units)
    true = true.reshape(-1, 1) == np.arange(units) if spec["labels"] == "index" else true.reshape(-1, units)
    columns = slice(1, 2) if 2 in (spec["classes"], units) else slice(None)
    return chances[:, columns], true[:, columns].astype("float32")


def _classes(said: Any, true: Any) -> Any:
    return true.argmax(-1) if true.shape == said.shape else true.reshape(said.shape[:-1]).astype(int)


def _top_k(spec: Spec, said: Any, true: Any) -> Any:
    own = np.take_along_axis(said, _classes(said, true)[..., None], -1)
    return ((said > own).sum(-1) < spec["k"]) & np.isfinite(said).all(-1)


# Each gives values, whose mean for an example is averaged over the examples.
MEANS: Dict[str, Callable[[Spec, Any, Any], Any]] = {
    "accuracy": lambda _, said, true: said.argmax(-1) == _classes(said, true),
    "binary_accuracy": lambda spec, said, true: (said > spec["threshold"]) == true.reshape(said.shape),
    "rounded_accuracy": lambda spec, said, true: np.rint(said).clip(0, spec["classes"] - 1) == true,
    "top_k": _top_k,
}


def _share(part: Any, whole: Any) -> Any:
    return np.where(whole == 0, 0, part / np.where(whole == 0, 1, whole))


def _outcomes(spec: Spec, said: Any, true: Any) -> Sums:
    """Count the outcomes at each threshold. `variables` gives the outcome that each of the metric's variables holds."""
    thresholds, is_yes = np.array(spec["thresholds"], "float32"), true.reshape(said.shape) != 0
    (fn, positives), (tn, negatives) = (
        (np.searchsorted(np.sort(side), thresholds, "right"), len(side)) for side in (said[is_yes], said[~is_yes])
    )
    counts = {TP: positives - fn, FP: negatives - tn, TN: tn, FN: fn}
    return {variable: counts[outcome] for variable, outcome in spec["variables"].items()}


def _auc(spec: Spec, state: Sums) -> Any:
    recall, fallout = _share(state[TP], state[TP] + state[FN]), _share(state[FP], state[FP] + state[TN])
    return ((fallout[:-1] - fallout[1:]) * (recall[:-1] + recall[1:]) / 2).sum()


def _f_sums(spec: Spec, said: Any, true: Any) -> Sums:
    is_highest = (said >= said.max(-1, keepdims=True)) & (np.abs(said) > 1e-9)
    yes = is_highest if spec["threshold"] is None else said > spec["threshold"]
    parts = {TP: yes * true, FP: yes * (1 - true), FN: ~yes * true, "intermediate_weights": true}
    return {name: each.sum(None if spec["average"] == "micro" else 0) for name, each in parts.items()}


def _f_score(spec: Spec, state: Sums) -> Any:
    square, weights = spec["beta"] ** 2, state["intermediate_weights"]
    scores = _share((1 + square) * state[TP], (1 + square) * state[TP] + square * state[FN] + state[FP])
    if spec["average"] == "weighted":
        return (scores * _share(weights, weights.sum())).sum()
    return scores.mean() if spec["average"] else scores


def _squares(spec: Spec, said: Any, true: Any) -> Sums:
    return {"total": np.square(said - true.reshape(said.shape)).mean() * len(said), "count": len(said)}


def _moments(spec: Spec, said: Any, true: Any) -> Sums:
    true = true.reshape(said.shape).astype("float64")
    parts = {"sum": true, "squared_sum": true * true, "residual": np.square(true - said), "count": np.ones_like(true)}
    return dict({name: each.sum(0) for name, each in parts.items()}, num_samples=len(true))


def _r2(spec: Spec, state: Sums) -> Any:
    spread = state["squared_sum"] - np.square(state["sum"]) / state["count"]
    return np.where(spread > 0, 1 - _share(state["residual"], spread), state["residual"] == 0).mean()


def _label_sums(spec: Spec, said: Any, true: Any) -> Sums:
    yes = said > (0 if spec["logits"] else 0.5)
    losses, _ = LOSSES["binary_crossentropy"](dict(spec, is_keras=True), said, true)
    return {"sums": np.sum([np.ones_like(true), yes == true, yes, true, yes * true, losses], 1)}


def _by_label(spec: Spec, state: Sums) -> Dict[str, Any]:
    count, right, predicted, true, found, loss = state["sums"].reshape(6, -1)
    shares = {"accuracy": (right, count), "precision": (found, predicted), "recall": (found, true)}
    return {f"label_{name}": _share(*pair) for name, pair in dict(shares, loss=(loss, count)).items()}


# For each, what a batch adds to its variables, and its result.
STATES: Dict[str, Tuple[Callable[[Spec, Any, Any], Sums], Callable[[Spec, Sums], Any]]] = {
    "count": (_outcomes, lambda _, state: state["accumulator"]),
    "precision": (_outcomes, lambda _, state: _share(state[TP], state[TP] + state[FP])),
    "recall": (_outcomes, lambda _, state: _share(state[TP], state[TP] + state[FN])),
    "auc": (_outcomes, _auc),
    "f_score": (_f_sums, _f_score),
    "rmse": (_squares, lambda _, state: np.sqrt(_share(state["total"], state["count"]))),
    "r2": (_moments, _r2),
    "by_label": (_label_sums, _by_label),
}
