"""Says what a model's outputs mean for each example: a class, named values, or an anomaly score."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from meadow.data.arrays import Array
from meadow.data.schema import Schema
from meadow.data.target_schema import Target
from meadow.export.output_meanings import forecast_features, has_unnamed_labels
from meadow.export.parity import are_probabilities
from meadow.trainer.predictions import probabilities

Meanings = list[dict[str, Any]]


def meanings_of(schema: Schema, outputs: list[Array], last_rows: Array | None = None) -> Meanings:
    """Return what `fleet predict --json` says of each example. A forecast needs the `last_rows` of its windows."""
    if schema.anomalies:
        return _verdicts(*outputs)
    if not (schema.targets or schema.horizon or has_unnamed_labels(schema)):
        return interpret(outputs[0], schema.classes, schema.outputs)
    joined = np.concatenate([each.reshape(len(each), -1) for each in outputs], axis=1)
    targets = schema.targets or _implied_targets(schema)
    parts = outputs if len(outputs) == len(targets) else np.split(joined, len(targets), axis=1)
    named = {target.name: _of_target(target, part) for target, part in zip(targets, parts, strict=True)}
    if last_rows is not None:
        for name, feature in forecast_features(schema).items():
            for meaning, now in zip(named[name], last_rows[:, feature], strict=True):
                meaning["same_as_now"] = float(str(now))  # 21.3, and not float32's 21.299999237
    plain = interpret(outputs[0] if len(outputs) == 1 else joined, [])
    return [each | {"targets": {name: named[name][at] for name in named}} for at, each in enumerate(plain)]


def interpret(outputs: Array, classes: Sequence[int | str], kind: str | None = None) -> Meanings:
    """Return each example's `output`, and for a classifier also its `class` and `probability`.

    `kind` is the schema's `outputs`. Without it, the outputs' range says whether they are probabilities.
    """
    meanings = [{"output": np.ma.masked_invalid(each).tolist()} for each in outputs]
    if not classes:
        return meanings
    scores = outputs.reshape(len(outputs), -1).astype(float)
    if kind == "class":  # the output is a class's number: split the probability between the two nearest
        scores = (1 - np.abs(scores.clip(0, len(classes) - 1) - np.arange(len(classes)))).clip(0)
    else:
        scores = probabilities(scores, kind == "logits" if kind else not are_probabilities(scores))
    for meaning, row in zip(meanings, scores, strict=True):
        if np.isfinite(row).all():
            best = int(row[: len(classes)].argmax())
            meaning |= {"class": classes[best], "probability": float(row[best])}
    return meanings


def named_outputs(described: list[dict[str, Any]], outputs: list[Array]) -> Meanings:
    """Return each example's `outputs` by name, for a model such as a detector. Rows of padding are left out."""
    meanings = []
    for example in zip(*outputs, strict=True):
        count = int(example[-1].item()) if described[-1]["kind"] == "count" else None
        named = {
            each["name"]: count if each["kind"] == "count" else np.ma.masked_invalid(values[:count]).tolist()
            for each, values in zip(described, example, strict=True)
        }
        meanings.append({"output": next(iter(named.values())), "outputs": named})
    return meanings


def _verdicts(scores: Array, verdicts: Array) -> Meanings:
    """An example whose score overflows is an anomaly, though NaN compares as below any threshold."""
    known = [float(score) if np.isfinite(score) else None for score in scores.reshape(-1)]
    return [
        {"output": [score], "score": score, "anomaly": score is None or bool(verdict > 0.5)}
        for score, verdict in zip(known, verdicts.reshape(-1), strict=True)
    ]


def _implied_targets(schema: Schema) -> list[Target]:
    """Return the one column of a forecast, or else a yes-or-no target for each label, named by its index."""
    if schema.horizon:
        return [Target(name=schema.label or "", classes=[], one_hot=False, output_shape=[])]
    return [
        Target(name=str(index), classes=[0, 1], one_hot=False, output_shape=[2], outputs=schema.outputs)
        for index in range(schema.output_shape[0])
    ]


def _of_target(target: Target, outputs: Array) -> Meanings:
    meanings = interpret(outputs, target.classes, target.outputs)
    for meaning in meanings if not target.classes else ():
        meaning["value"] = np.array(meaning["output"], object).item() if outputs[0].size == 1 else meaning["output"]
    return meanings
