"""`data inspect`: how many examples each user or device has, and of which labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from meadow.data.arrays import mapped
from meadow.data.dataset import Dataset
from meadow.data.from_dataset import VARYING, varies
from meadow.data.labels import count_in, count_labels, target_chunks, target_names
from meadow.data.summary import look_alikes
from meadow.data.target_description import count_anomalies, describe_target
from meadow.data.target_schema import FleetTarget, Target, TargetSchema
from meadow.data.target_text import anomaly_text, forecast_text, several_text, target_text
from meadow.data.targets import has_perceptual_inputs, label_name
from meadow.errors import InputError
from meadow.text import printable
from meadow.trainer.batches import is_yes_or_no

BARS = 10


def holding(share: Dataset, target: str) -> dict[str, Any]:
    """Return the numbers of examples in a user's or device's share: in all, by part and by label."""
    counts = {name: len(part.rows) for name, part in share.parts.items()}
    found: dict[str, Any] = {
        "samples": sum(counts.values()),
        **counts,
        "labels": _by_text(count_labels(share, target)[1]),
    }
    if target == "anomalies":
        parts = [count_anomalies(part).model_dump() for part in share.parts.values()]
        found["labels"] = _by_text([(label, sum(each[label] for each in parts)) for label in parts[0]])
    elif (names := target_names(share)) and not share.layout.horizon:
        counted = {name: count_in(target_chunks(share.parts.values(), name), target)[1] for name in names}
        found["target_labels"] = {name: _by_text(labels) for name, labels in counted.items()}
    return found


def _by_text(labels: Sequence[tuple[int | str, int]] | None) -> dict[str, int] | None:
    return None if labels is None else {str(label): n for label, n in labels if n}


def guesses(dataset: Dataset, target: str) -> dict[str, Any]:
    """Return how the columns, files and targets were interpreted, with warnings where that is doubtful.

    `target` is classes, values, labels, anomalies, varying or several. `targets` gives the kind of each of several,
    and `notes` says it all in words.
    """
    found = _anomalies(dataset) if target == "anomalies" else _targets(dataset, target)
    categories = [f"{column.name}={each}" for column in dataset.layout.columns for each in column.categories or ()]
    found["warnings"] += look_alikes(categories)
    if sound := dataset.layout.sound:
        seconds = mapped(dataset.parts["train"].x).shape[1] / sound.sample_rate
        found["notes"].insert(0, f"An example is {seconds:g} s of sound at {sound.sample_rate:,} Hz")
    return dataset.overview.model_dump(mode="json") | found


def _anomalies(dataset: Dataset) -> dict[str, Any]:
    labels = anomaly_text(*([count_anomalies(dataset.parts[name])] for name in ("train", "test")))
    return {"target": "anomalies", "notes": ["The job is to find anomalies", labels], "warnings": []}


def _targets(dataset: Dataset, setting: str) -> dict[str, Any]:
    if varies(dataset.layout.from_dataset):
        return {"target": "varying", "notes": [f"The Dataset has {VARYING}"], "warnings": []}
    horizon, names = dataset.layout.horizon, target_names(dataset)
    warnings: list[str] = []
    targets = []
    for name in names or [None]:
        target, doubts = _decided(dataset, "values" if horizon else setting, name)
        targets.append(Target(name=name or "", **dict(target)))
        warnings += doubts
    if horizon:
        note = f"The forecast is of {forecast_text(names or [label_name(dataset.overview)], horizon)}"
        return {"target": "values", "horizon": horizon, "notes": [note], "warnings": warnings}
    if names:
        kinds, note = {each.name: _kind(each) for each in targets}, f"The targets are {several_text(targets)}"
        return {"target": "several", "targets": kinds, "notes": [note], "warnings": warnings}
    note = f"The target is {'classes' if targets[0].classes else target_text(targets[0])}"
    return {"target": _kind(targets[0]), "notes": [note], "warnings": warnings}


def _decided(dataset: Dataset, setting: str, name: str | None) -> tuple[TargetSchema, list[str]]:
    """Decide a target as a run on this data alone would. What that run would refuse is a warning here."""
    described, column = describe_target(dataset, setting, name), name or label_name(dataset.overview)
    examples, form = [len(dataset.parts["train"].rows)], dataset.layout.from_dataset
    dtype = form.target_type(name) if form else None
    target = FleetTarget([described], examples, setting, column, has_perceptual_inputs(dataset), dtype=dtype)
    warnings = [*filter(None, [target.doubt(name)]), *look_alikes([label for label, _ in described.labels or ()])]
    try:
        return target.merged(scales=False, allows_one=True), warnings
    except InputError as error:
        classes = [str(label) for label, _ in described.labels or ()]
        where = f"for {name!r}, " * bool(name)
        as_found = TargetSchema(classes=classes, one_hot=False, output_shape=described.target_shape)
        return as_found, [*warnings, printable(f"Warning: {where}{error.message}. {error.hint}")]


def _kind(target: TargetSchema) -> str:
    return "classes" if target.classes else "labels" if is_yes_or_no(dict(target)) else "values"


def summarise(holdings: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Return statistics of the shares' sizes. Deviation and skewness are the population's, as LEAF computes them."""
    sizes = np.array([each["samples"] for each in holdings.values()], float)
    mean, deviation = float(sizes.mean()), float(sizes.std())
    width = int(np.ptp(sizes)) // BARS + 1
    bars = np.bincount((sizes - sizes.min()).astype(int) // width)
    starts = (int(sizes.min()) + width * np.arange(len(bars))).tolist()
    return {
        "users": len(sizes),
        "samples": int(sizes.sum()),
        "mean": mean,
        "std": deviation,
        "skewness": float(np.mean(((sizes - mean) / deviation) ** 3)) if deviation else 0.0,
        "histogram": [
            {"from": start, "to": start + width - 1, "users": int(n)} for start, n in zip(starts, bars, strict=True)
        ],
    }
