"""Computes the sums from which the server scores a trivial model, where the targets are not single classes."""

from typing import Any, Dict, Iterable, List, Optional, Tuple

import numpy as np

from meadow.trainer.batches import Encoder, Examples
from meadow.trainer.predictions import choices, chosen_classes
from meadow.trainer.several_targets import target_schemas

MOST_OUTPUTS = 1000  # up to this many outputs get a baseline each. More, such as an image's pixels, share one


def baseline_of(
    batches: Iterable[Tuple[List[Any], List[Any]]],
    encoder: Encoder,
    schema: Dict[str, Any],
    examples: Examples,
    rows: Any,
) -> Dict[str, Any]:
    """Return `baseline_sums`. For several targets or a forecast, return those of each target, under `outputs`.

    `batches` has the outputs and the targets of the `rows`, each as a list by target.
    """
    if not (schema.get("targets") or schema.get("horizon")):
        return baseline_sums(
            ((output, y) for (output,), (y,) in batches), encoder.places, encoder.logits, encoder.ignored
        )
    forms = target_schemas(schema) if schema.get("targets") else [dict(schema, name=schema["label"])]
    totals: Dict[str, Dict[str, Any]] = {form["name"]: {} for form in forms}
    for outputs, targets in batches:
        chosen, rows = rows[: len(targets[0])], rows[len(targets[0]) :]
        for form, part, output, y in zip(forms, encoder.parts, outputs, targets):
            sums = _target_sums(output, y, part)
            if schema.get("horizon"):
                sums.update(_forecast_sums(output, y, same_as_now(examples, chosen, form["name"], schema)))
            total = totals[form["name"]]
            total.update({key: np.add(total.get(key, 0), value).tolist() for key, value in sums.items()})
    found = {name: total for name, total in totals.items() if total}
    return {"outputs": found} if found else {}


def same_as_now(examples: Examples, rows: Any, name: str, schema: Dict[str, Any]) -> Any:
    """Return the column's latest reading in each window. Where it has none, return what the model is given."""
    place = [column["name"].casefold() for column in examples.columns].index(name.casefold())
    column = next(column for column in schema["columns"] if column["name"].casefold() == name.casefold())
    newest_first = np.asarray(examples.x(rows)[:, ::-1, place], "float64")
    latest = newest_first[np.arange(len(rows)), np.isnan(newest_first).argmin(1)]
    return np.where(np.isnan(latest), column.get("mean", 0) if column.get("fill") is None else column["fill"], latest)


def _forecast_sums(output: Any, targets: Any, now: Any) -> Dict[str, float]:
    true = targets.reshape(-1).astype("float64")
    return {
        "absolute_error": np.abs(output.reshape(-1) - true).sum(),
        "same_as_now_error": np.square(now - true).sum(),
        "same_as_now_absolute_error": np.abs(now - true).sum(),
    }


def _target_sums(output: Any, targets: Any, encoder: Encoder) -> Dict[str, Any]:
    classes = encoder.class_count
    if not classes:
        return baseline_sums([(output, targets)], encoder.places, encoder.logits, encoder.ignored)
    true, chosen = encoder.class_indices(targets), chosen_classes(output, encoder.outputs, classes).reshape(-1)
    if len(chosen) != len(true):
        return {}
    columns, predicted = (_counts(each[:, None], classes) for each in (true, chosen))
    return {"count": len(true), "right": (true == chosen).sum(), "columns": columns, "predicted": predicted}


def baseline_sums(
    pairs: Iterable[Tuple[Any, Any]], labels: str, logits: bool, ignored: Optional[int] = None
) -> Dict[str, Any]:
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
        if labels == "index" and ignored is not None:
            is_labelled = targets[:, 0] != ignored
            predicted, targets = predicted.reshape(targets.shape)[is_labelled], targets[is_labelled]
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
