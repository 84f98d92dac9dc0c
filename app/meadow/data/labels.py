"""Reads stored targets as labels, and counts them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np

from meadow.data import limits
from meadow.data.arrays import Array, chunks, mapped
from meadow.data.dataset import Dataset, Part
from meadow.trainer.packed_targets import is_packed

# Under `target: auto`, whole numbers from 0 to below this can be classes, and other numbers are quantities.
AUTO_CLASS_LIMIT = 1000
INDICES = "indices"  # in place of the setting, for whole numbers that are classes if a model can have so many outputs
YES_FOR_NO = {"0": "1", "no": "yes", "false": "true", "n": "y", "f": "t", "off": "on"}

LabelKind = Literal["whole", "text", "one_hot", "real"]


def target_names(dataset: Dataset) -> tuple[str, ...]:
    """Return the names of several targets, or () for a lone one."""
    return mapped(dataset.parts["train"].y).dtype.names or ()


def target_chunks(parts: Iterable[Part], name: str | None = None) -> Iterator[Array]:
    """Yield the parts' targets in chunks. `name` selects one of several targets."""
    for part in parts:
        for y in chunks(part.y, part.rows):
            yield y[name] if name else y


def count_labels(dataset: Dataset, target: str) -> tuple[LabelKind, list[tuple[int | str, int]] | None]:
    """Return the kind of the labels and each label's count. The counts are None unless an example has one class."""
    if target_names(dataset) or dataset.layout.horizon or target == "anomalies":
        return "real", None
    return count_in(target_chunks(dataset.parts.values()), counted_as(dataset, target))


def counted_as(dataset: Dataset, target: str, name: str | None = None) -> str:
    """Return the setting to count a target by. A Dataset's whole numbers can be class indices beyond 999."""
    form = dataset.layout.from_dataset
    return INDICES if target == "auto" and form and "int" in (form.target_type(name) or "") else target


def count_in(pieces: Iterable[Array], target: str) -> tuple[LabelKind, list[tuple[int | str, int]] | None]:
    """Count the labels in the chunks of one target."""
    counts: Counter[int | str] = Counter()
    kind: LabelKind = "real"
    if target == "values":
        return kind, None
    for y in pieces:
        kind, labels = as_labels(y, target) if y.ndim <= 2 else (kind, None)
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
    if is_packed(y):
        return "real", None
    if y.size > len(y):
        if target == "labels" or y.dtype.kind in "US" or not (np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()):
            return "real", None
        return "one_hot", y.argmax(axis=1)
    if y.dtype.kind in "US":
        return "text", (np.char.decode(y) if y.dtype.kind == "S" else y).reshape(-1)
    lowest, limit = {"auto": (0, AUTO_CLASS_LIMIT), INDICES: (0, limits.CLASSES)}.get(target, (-(2**53), 2**53))
    y = y.astype(np.float64)
    if not ((y % 1 == 0) & (y >= lowest) & (y < limit)).all():
        return "real", None
    return "whole", y.astype(np.int64).reshape(-1)


def truth_of(label: int | str) -> bool | None:
    """Return whether a label means yes or no, or None if it means neither."""
    word = str(label).casefold()
    return False if word in YES_FOR_NO else True if word in YES_FOR_NO.values() else None


def opposite(label: int | str) -> int | str:
    """Return yes for no and no for yes, written in the same way."""
    if isinstance(label, int):
        return 1 - label
    word = (YES_FOR_NO | {yes: no for no, yes in YES_FOR_NO.items()})[label.casefold()]
    return word.upper() if label.isupper() else word.title() if label.istitle() else word
