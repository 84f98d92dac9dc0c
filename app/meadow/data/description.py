"""What a device reports to the server about its data: shapes, counts and averages, never an example."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from meadow.data import limits
from meadow.data.arrays import Array, chunks, is_images, mapped
from meadow.data.dataset import Column, Dataset, Findings, Part
from meadow.data.overview import Overview

# Under `target: auto`, whole numbers from 0 to below this can be classes, and other numbers are quantities.
AUTO_CLASS_LIMIT = 1000
NAMED = 10
MASK_VALUES = 256
UNBOUNDED = (-np.inf, np.inf)

Shape = Annotated[list[Annotated[int, Field(ge=1)]], Field(max_length=8)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Examples = Annotated[int, Field(ge=0, le=limits.EXAMPLES)]
LabelKind = Literal["whole", "text", "one_hot", "real"]


class Spread(BaseModel):
    mean: Finite = 0
    variance: Annotated[Finite, Field(ge=0)] = 0


class DescribedColumn(Column, Spread):
    count: Examples | None = None  # the number of values behind the spread. None for all training examples
    has_outliers: bool = False


class Input(BaseModel):
    name: str
    shape: Shape
    eight_bit_images: bool


class Description(BaseModel):
    train: Examples
    test: Examples
    input_shape: Shape  # of the first input. For a table, the last axis is its columns
    eight_bit_images: bool
    inputs: Annotated[list[Input], Field(max_length=100)] = []  # where there are several
    columns: Annotated[list[DescribedColumn], Field(max_length=limits.COLUMNS)] = []
    characters: Annotated[str, Field(max_length=limits.CHARACTERS)] | None = None  # where the inputs are text
    target_shape: Shape
    target_spread: Spread | None = None  # of a table's numeric targets
    label_kind: LabelKind
    # Examples of each label. None where the targets cannot be classes.
    labels: Annotated[list[tuple[int | str, int]], Field(max_length=limits.CLASSES)] | None
    findings: Findings = Findings()
    evaluate_only: bool = False
    train_labels: Annotated[list[tuple[int | str, int]], Field(max_length=limits.CLASSES)] | None = None
    # The values that occur, if each target is several small whole numbers, such as a mask or several labels.
    target_values: Annotated[list[Annotated[int, Field(ge=0, lt=MASK_VALUES)]], Field(max_length=MASK_VALUES)] = []
    empty_columns: Annotated[list[str], Field(max_length=limits.COLUMNS)] = []
    identifying: Annotated[list[str], Field(max_length=limits.COLUMNS)] = []
    pixel_spread: Spread | None = None  # of 16-bit images
    overview: Overview | None = None  # Meadow 0.2 sends none

    @property
    def sixteen_bit_images(self) -> bool:
        return self.pixel_spread is not None


def describe(dataset: Dataset, target: str) -> Description:
    """Return the data's description. `target` is that setting: labels are not listed if it makes them quantities."""
    train, test = dataset.parts["train"], dataset.parts["test"]
    x, y = mapped(train.x), mapped(train.y)
    inputs = [_input(name, x[name]) for name in x.dtype.names or ()]
    first = inputs[0] if inputs else _input("x", x)
    kind, labels = count_labels(dataset, target)
    description = Description(
        train=len(train.rows),
        test=len(test.rows),
        input_shape=[*filter(None, [dataset.layout.window]), *first.shape],
        eight_bit_images=first.eight_bit_images,
        inputs=inputs,
        target_shape=list(y.shape[1:]) or [1],
        label_kind="text" if y.dtype.kind in "US" else kind,
        labels=labels,
        findings=dataset.findings.shortened(NAMED),
        train_labels=labels and count_labels(replace(dataset, parts={"train": train}), target)[1],
        target_values=[] if target == "values" else _target_values(dataset),
        empty_columns=dataset.layout.empty_columns,
        identifying=dataset.layout.identifying,
        pixel_spread=_pixel_spread(train) if dataset.layout.sixteen_bit else None,
        overview=dataset.overview.without_ranges(),
    )
    if columns := dataset.layout.columns:
        bounds = [dataset.layout.bounds.get(column.name, UNBOUNDED) for column in columns]
        description.columns = [
            DescribedColumn(
                **column.model_dump(),
                **({} if column.categories else spread.model_dump() | {"count": count}),
                has_outliers=column.name in dataset.layout.bounds,
            )
            for column, (count, spread) in zip(columns, _spreads(train, "x", bounds), strict=True)
        ]
        description.target_spread = None if y.dtype.kind in "US" else _spreads(train, "y", [UNBOUNDED])[0][1]
    if x.dtype.kind == "U":
        description.input_shape, description.characters = _text(dataset)
    return description


def count_labels(dataset: Dataset, target: str) -> tuple[LabelKind, list[tuple[int | str, int]] | None]:
    """Return the kind of the labels and each label's count. The counts are None if the targets cannot be classes."""
    counts: Counter[int | str] = Counter()
    kind: LabelKind = "real"
    if target == "values" or mapped(dataset.parts["train"].y).ndim > 2:
        return kind, None
    for part in dataset.parts.values():
        for y in chunks(part.y, part.rows):
            kind, labels = as_labels(y, target)
            if labels is None:
                return kind, None
            counts.update(dict.fromkeys(range(y.shape[1]) if kind == "one_hot" else (), 0))
            values, occurrences = np.unique(labels, return_counts=True)
            counts.update(dict(zip(values.tolist(), occurrences.tolist(), strict=True)))
            if len(counts) > limits.CLASSES:
                return kind, None
    return kind, sorted(counts.items())


def label_indices(part: Part, known: Sequence[int | str]) -> Array:
    """Return the index of each row's label among the `known` labels, which are sorted."""
    labels = (np.asarray(as_labels(y, "classes")[1]) for y in chunks(part.y, part.rows))
    return np.concatenate([part.rows[:0], *(np.searchsorted(np.array(known), each) for each in labels)])


def as_labels(y: Array, target: str) -> tuple[LabelKind, Array | None]:
    """Return the kind of the targets and each row's label. The labels are None if the targets cannot be classes."""
    if y.size > len(y):
        if y.dtype.kind in "US" or not (np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()):
            return "real", None
        return "one_hot", y.argmax(axis=1)
    if y.dtype.kind in "US":
        return "text", (np.char.decode(y) if y.dtype.kind == "S" else y).reshape(-1)
    lowest, limit = (0, AUTO_CLASS_LIMIT) if target == "auto" else (-(2**53), 2**53)
    y = y.astype(np.float64)
    if not ((y % 1 == 0) & (y >= lowest) & (y < limit)).all():
        return "real", None
    return "whole", y.astype(np.int64).reshape(-1)


def _input(name: str, x: Array) -> Input:
    shape = [*x.shape[1:], 1] if x.ndim == 1 or (is_images(x) and x.ndim == 3) else list(x.shape[1:])
    return Input(name=name, shape=shape, eight_bit_images=is_images(x))


def _spreads(part: Part, axis: str, bounds: Sequence[tuple[float, float]]) -> list[tuple[int, Spread]]:
    """Return each column's count and spread, without its missing values and those beyond its bounds."""
    low, high = np.array(bounds).T
    counts, means, squares = np.zeros((3, len(bounds)))
    for chunk in chunks(getattr(part, axis), part.rows):
        values = chunk.reshape(len(chunk), -1, len(bounds))[:, -1].astype(np.float64)  # a window's last row
        counted = (values >= low) & (values <= high)
        count = counted.sum(axis=0)
        mean = values.sum(axis=0, where=counted) / np.maximum(count, 1)
        share = count / np.maximum(counts + count, 1)
        squares += np.square(values - mean).sum(axis=0, where=counted) + np.square(mean - means) * counts * share
        counts, means = counts + count, means + (mean - means) * share
    return [
        (int(count), Spread(mean=mean, variance=square / max(count, 1)))
        for count, mean, square in zip(counts, means, squares, strict=True)
    ]


def _pixel_spread(part: Part) -> Spread:
    counts = np.zeros(2**16)
    for chunk in chunks(part.x, part.rows):
        counts += np.bincount(chunk.ravel(), minlength=len(counts))
    shares, values = counts / max(counts.sum(), 1), np.arange(len(counts))
    return Spread(mean=(mean := shares @ values), variance=shares @ np.square(values - mean))


def _target_values(dataset: Dataset) -> list[int]:
    seen = np.zeros(MASK_VALUES, bool)
    for part in dataset.parts.values():
        for y in chunks(part.y, part.rows):
            if y.size == len(y) or y.dtype.kind in "US" or y.min() < 0 or y.max() >= MASK_VALUES or (y % 1).any():
                return []
            seen[y.astype(np.uint8).ravel()] = True
    return list(map(int, np.flatnonzero(seen)))


def _text(dataset: Dataset) -> tuple[list[int], str]:
    length, codes = 1, set()
    for part in dataset.parts.values():
        for texts in chunks(part.x, part.rows):
            length = max(length, int(np.char.str_len(texts).max()))
            codes.update(np.unique(texts.astype(texts.dtype.newbyteorder("=")).view(np.uint32)).tolist())
    limits.require_at_most(length, limits.TEXT_LENGTH, "characters in an example", "the text")
    limits.require_at_most(len(codes), limits.CHARACTERS, "different characters", "the text")
    return [length], "".join(map(chr, sorted(codes - {0})))
