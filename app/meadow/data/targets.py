"""Guesses, under `target: auto`, whether whole numbers are classes or a quantity."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from meadow.data.arrays import is_images, mapped
from meadow.data.dataset import Dataset
from meadow.data.overview import Overview

SURELY_CLASSES = 20  # different values
MANY = 100
CLASS_NAME = re.compile(r"(.*[ _-])?(label|class|category|type|kind|id|code)s?")
QUANTITY_NAME = re.compile(
    r"(.*[ _-])?(rul|remaining|life|age|count|price|cycles|days|hours|minutes|seconds)([ _-].*)?"
)

Labels = Sequence[tuple[int | str, int]]  # each with its number of examples


class Guess(NamedTuple):
    is_quantity: bool
    doubt: str | None = None  # a warning, with the setting that overrides the guess


def guess_target(labels: Labels, name: str | None, is_perceptual: bool) -> Guess:
    """Guess from the labels' counts, and from the `name` of a table's label column.

    `is_perceptual` is true for images, texts and sound, which often have many classes.
    """
    counts = {label: count for label, count in labels if isinstance(label, int)}
    if not counts:
        return Guess(False)
    low, high, values = min(counts), max(counts), len(counts)
    is_numbered = low <= 1 and values >= 0.8 * (high - low + 1)
    is_balanced = max(counts.values()) <= 3 * min(counts.values())
    if QUANTITY_NAME.fullmatch(name := (name or "").casefold()) and values > SURELY_CLASSES:
        is_quantity = True
    elif is_perceptual or values <= SURELY_CLASSES:
        is_quantity = False
    elif values <= MANY:
        is_quantity = not (is_numbered and (is_balanced or CLASS_NAME.fullmatch(name))) if name else low > 1
    else:
        is_quantity = not (is_numbered and is_balanced and min(counts.values()) >= 10)
    is_sure = values <= 2 or (not is_quantity and is_numbered and (is_perceptual or values <= SURELY_CLASSES))
    if is_sure or (high < SURELY_CLASSES and not QUANTITY_NAME.fullmatch(name)):
        return Guess(is_quantity)
    taken, other, setting = ("a quantity", "classes", "classes") if is_quantity else ("classes", "a quantity", "values")
    found = f"the target's {values:,} different whole numbers are taken for {taken}"
    return Guess(is_quantity, f"Warning: {found}. For {other}, set training.target to {setting}")


def guess_for(dataset: Dataset, labels: Labels, target: str) -> Guess:
    y = mapped(dataset.parts["train"].y)
    if target != "auto" or y.size > len(y):  # one-hot rows are classes
        return Guess(False)
    return guess_target(labels, label_name(dataset.overview), has_perceptual_inputs(dataset))


def has_perceptual_inputs(dataset: Dataset) -> bool:
    x = mapped(dataset.parts["train"].x)
    return is_images(x) or x.dtype.kind == "U" or dataset.layout.sixteen_bit or bool(dataset.layout.sound)


def is_quantity(dataset: Dataset, labels: Labels, target: str) -> bool:
    return guess_for(dataset, labels, target).is_quantity


def label_name(overview: Overview) -> str | None:
    return next((column.name for column in overview.columns if column.role == "label"), None)
