"""The part of a device's description that is about its targets."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from meadow.data import limits
from meadow.data.arrays import mapped
from meadow.data.dataset import Dataset, Part
from meadow.data.labels import LabelKind, count_in, counted_as, target_chunks, target_names
from meadow.data.spreads import UNBOUNDED, Spread, column_spreads
from meadow.errors import InputError

MASK_VALUES = 256
MOST_TARGETS = 100

Shape = Annotated[list[Annotated[int, Field(ge=1)]], Field(max_length=8)]
Examples = Annotated[int, Field(ge=0, le=limits.EXAMPLES)]
LabelCounts = Annotated[list[tuple[int | str, Examples]], Field(max_length=limits.CLASSES)]


class DescribedTarget(BaseModel):
    target_shape: Shape
    target_spread: Spread | None = None  # of a table's numeric targets
    label_kind: LabelKind
    labels: LabelCounts | None  # examples of each label. None where the targets cannot be classes
    train_labels: LabelCounts | None = None
    # The values that occur, if each target is several small whole numbers, such as a mask or several labels.
    target_values: Annotated[list[Annotated[int, Field(ge=0, lt=MASK_VALUES)]], Field(max_length=MASK_VALUES)] = []


class NamedTarget(DescribedTarget):
    name: Annotated[str, Field(min_length=1)]


class AnomalyLabels(BaseModel):
    """How many of a part's examples have each label."""

    unlabelled: Examples
    normal: Examples
    anomalous: Examples


def describe_target(dataset: Dataset, target: str, name: str | None = None) -> DescribedTarget:
    """Describe the lone target, or the one called `name`. Several targets as a whole have only their number."""
    if target == "anomalies" or (target_names(dataset) and not name):
        return DescribedTarget(target_shape=[len(target_names(dataset)) or 1], label_kind="real", labels=None)
    train, target = dataset.parts["train"], "values" if dataset.layout.horizon else counted_as(dataset, target, name)
    y = mapped(train.y)[name] if name else mapped(train.y)
    kind, labels = count_in(target_chunks(dataset.parts.values(), name), target)
    is_text = y.dtype.kind in "US"
    has_spread = dataset.layout.columns and not is_text
    return DescribedTarget(
        target_shape=list(y.shape[1:]) or [1],
        target_spread=column_spreads(target_chunks([train], name), [UNBOUNDED])[0][1] if has_spread else None,
        label_kind="text" if is_text else kind,
        labels=labels,
        train_labels=labels and count_in(target_chunks([train], name), target)[1],
        target_values=[] if target == "values" else _target_values(dataset, name),
    )


def describe_several(dataset: Dataset, target: str) -> list[NamedTarget]:
    names = target_names(dataset)
    limits.require_at_most(len(names), MOST_TARGETS, "targets", "the data")
    return [NamedTarget(name=name, **dict(describe_target(dataset, target, name))) for name in names]


def count_anomalies(part: Part) -> AnomalyLabels:
    """Count a part's labels under `target: anomalies`. Raise InputError if they do not say normal or anomaly."""
    counts = np.zeros(3, int)
    for y in target_chunks([part]):
        if y.size > len(y) or y.dtype.kind not in "biuf" or not np.isin(y, (-1, 0, 1)).all():
            hint = "Give each example 1 for an anomaly or 0 for normal, or give no targets."
            raise InputError("training.target is anomalies, but the data's targets are not labels of 0 and 1", hint)
        counts += np.bincount(y.astype(int).ravel() + 1, minlength=3)
    return AnomalyLabels(unlabelled=counts[0], normal=counts[1], anomalous=counts[2])


def _target_values(dataset: Dataset, name: str | None) -> list[int]:
    seen = np.zeros(MASK_VALUES, bool)
    for y in target_chunks(dataset.parts.values(), name):
        if y.size == len(y) or y.dtype.kind in "US" or y.min() < 0 or y.max() >= MASK_VALUES or (y % 1).any():
            return []
        seen[y.astype(np.uint8).ravel()] = True
    return list(map(int, np.flatnonzero(seen)))
