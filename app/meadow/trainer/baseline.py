"""Computes the sums from which the server scores a trivial model, where the targets are not single classes."""

from typing import Any, Dict, Iterable, Tuple

import numpy as np

from meadow.trainer.predictions import choices

MOST_OUTPUTS = 1000  # up to this many outputs get a baseline each. More, such as an image's pixels, share one


def baseline_sums(pairs: Iterable[Tuple[Any, Any]], labels: str, logits: bool) -> Dict[str, Any]:
    """Sum over `pairs`, which are batches of outputs and targets. Each of the `columns` covers `count` values.

    For classes, the result has the number of `right` answers, and `columns` and `predicted` count each class.
    For quantities, the result has the squared `error`, and a column holds the targets' sum and sum of squares.
    """
    count, score, columns, chosen = 0, 0.0, np.zeros((1, 1)), np.zeros((1, 1))
    for outputs, targets in pairs:
        outputs = np.asarray(outputs, "float64")
        if labels == "one_hot":
            targets = targets.argmax(-1)
        is_short_row = labels in ("binary", "values") and targets.ndim == 2 and targets.shape[1] <= MOST_OUTPUTS
        targets = targets.reshape(-1, targets.shape[1] if is_short_row else 1).astype("float64")
        predicted = outputs if labels == "values" else choices(outputs, labels == "binary", logits)
        if predicted.size != targets.size:
            return {}
        if labels == "values":
            score += float(np.square(predicted.reshape(targets.shape) - targets).sum())
            sums = np.stack([targets.sum(0), np.square(targets).sum(0)], 1)
        else:
            score += float((predicted.reshape(targets.shape) == targets).sum())
            classes = 2 if labels == "binary" else outputs.shape[-1]
            sums, chosen = _counts(targets, classes), chosen + _counts(predicted.reshape(targets.shape), classes)
        count, columns = count + len(targets), columns + sums
    scores = {"error": score} if labels == "values" else {"right": score, "predicted": chosen.tolist()}
    return dict(scores, count=count, columns=columns.tolist())


def _counts(choices: Any, classes: int) -> Any:
    return np.stack([np.bincount(each.astype(int).clip(0), minlength=classes)[:classes] for each in choices.T])
