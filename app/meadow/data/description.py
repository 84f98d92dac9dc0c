"""What a device tells the server about its data: forms, counts and averages, never an example."""

from collections import Counter
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from meadow.data import limits
from meadow.data.arrays import Array, chunks, is_images, mapped
from meadow.data.dataset import Column, Dataset, Findings

# Under `target: auto`, whole numbers from 0 to below this are classes, and other numbers are quantities.
AUTO_CLASS_LIMIT = 1000
NAMED = 10

Shape = Annotated[list[Annotated[int, Field(ge=1)]], Field(max_length=8)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Examples = Annotated[int, Field(ge=0, le=limits.EXAMPLES)]
LabelKind = Literal["whole", "text", "one_hot", "real"]


class Spread(BaseModel):
    mean: Finite = 0
    variance: Annotated[Finite, Field(ge=0)] = 0


class DescribedColumn(Column, Spread):
    pass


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


def describe(dataset: Dataset, target: str) -> Description:
    """`target` is the setting: targets that it makes quantities are not listed."""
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
    )
    if columns := dataset.layout.columns:
        spreads = _spreads(dataset, "x", len(columns))
        description.columns = [
            DescribedColumn(**column.model_dump(), **({} if column.categories else spread.model_dump()))
            for column, spread in zip(columns, spreads, strict=True)
        ]
        description.target_spread = None if y.dtype.kind in "US" else _spreads(dataset, "y", 1)[0]
    if x.dtype.kind == "U":
        description.input_shape, description.characters = _text(dataset)
    return description


def count_labels(dataset: Dataset, target: str) -> tuple[LabelKind, list[tuple[int | str, int]] | None]:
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


def as_labels(y: Array, target: str) -> tuple[LabelKind, Array | None]:
    """One label for each row, if these targets can be classes."""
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


def _spreads(dataset: Dataset, axis: str, width: int) -> list[Spread]:
    """Over the training rows alone, so that the test part tells nothing to the model."""
    part = dataset.parts["train"]
    count, origin, sums, squares = max(len(part.rows), 1), None, np.zeros(width), np.zeros(width)
    for chunk in chunks(getattr(part, axis), part.rows):
        values = chunk.reshape(len(chunk), -1, width)[:, -1].astype(np.float64)  # of a window, its last row
        origin = values[0] if origin is None else origin  # large values would drown their own variance
        sums += (values - origin).sum(axis=0)
        squares += np.square(values - origin).sum(axis=0)
    means, variances = sums / count + (0 if origin is None else origin), squares / count - np.square(sums / count)
    return [Spread(mean=mean, variance=max(variance, 0)) for mean, variance in zip(means, variances, strict=True)]


def _text(dataset: Dataset) -> tuple[list[int], str]:
    length, codes = 1, set()
    for part in dataset.parts.values():
        for texts in chunks(part.x, part.rows):
            length = max(length, int(np.char.str_len(texts).max()))
            codes.update(np.unique(texts.astype(texts.dtype.newbyteorder("=")).view(np.uint32)).tolist())
    limits.require_at_most(length, limits.TEXT_LENGTH, "characters in an example", "the text")
    limits.require_at_most(len(codes), limits.CHARACTERS, "different characters", "the text")
    return [length], "".join(map(chr, sorted(codes - {0})))
