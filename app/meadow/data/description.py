"""What a device tells the server about its data: forms and counts, never an example."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from meadow.data.dataset import Array, Dataset, mapped

MAX_CLASSES = 10_000
# Under `target: auto`, whole numbers from 0 to below this are classes, and other numbers are quantities.
AUTO_CLASS_LIMIT = 1000

Shape = Annotated[list[Annotated[int, Field(ge=1)]], Field(max_length=8)]
LabelKind = Literal["whole", "text", "one_hot", "real"]


class Description(BaseModel):
    train: Annotated[int, Field(ge=0)]
    test: Annotated[int, Field(ge=0)]
    input_shape: Shape
    eight_bit_images: bool
    target_shape: Shape
    label_kind: LabelKind
    # Examples of each label. None where the targets cannot be classes.
    labels: Annotated[list[tuple[int | str, int]], Field(max_length=MAX_CLASSES)] | None


def describe(dataset: Dataset, target: str) -> Description:
    """`target` is the setting: targets that it makes quantities are not listed."""
    train, test = dataset.parts["train"], dataset.parts["test"]
    x, y = mapped(train.x), mapped(train.y)
    images = x.dtype == np.uint8 and x.ndim in (3, 4)
    kind, labels = "real", None
    if target != "values" and y.ndim <= 2:
        kind, labels = _labels(np.concatenate([y[train.rows], mapped(test.y)[test.rows]]), target)
    return Description.model_validate(
        {
            "train": len(train.rows),
            "test": len(test.rows),
            "input_shape": [*x.shape[1:], 1] if x.ndim == 1 or (images and x.ndim == 3) else x.shape[1:],
            "eight_bit_images": images,
            "target_shape": y.shape[1:] or [1],
            "label_kind": "text" if y.dtype.kind in "US" else kind,
            "labels": labels,
        }
    )


def _labels(y: Array, target: str) -> tuple[LabelKind, list[tuple[int | str, int]] | None]:
    kind: LabelKind
    if y.size > len(y):
        if y.dtype.kind in "US" or not (np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()):
            return "real", None
        return "one_hot", [(index, int(count)) for index, count in enumerate(y.sum(axis=0))]
    if y.dtype.kind in "US":
        kind, y = "text", np.char.decode(y) if y.dtype.kind == "S" else y
    else:
        lowest, limit = (0, AUTO_CLASS_LIMIT) if target == "auto" else (-(2**53), 2**53)
        y = y.astype(np.float64)
        if not ((y % 1 == 0) & (y >= lowest) & (y < limit)).all():
            return "real", None
        kind, y = "whole", y.astype(np.int64)
    values, counts = np.unique(y, return_counts=True)
    return kind, list(zip(values.tolist(), counts.tolist(), strict=True)) if len(values) <= MAX_CLASSES else None
