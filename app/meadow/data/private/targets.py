"""The targets in a private device's description: as the config declares them, or as the held-out examples have them."""

from collections.abc import Iterator

import numpy as np

from meadow.data.arrays import mapped
from meadow.data.dataset import Dataset
from meadow.data.options import Declarations
from meadow.data.private.errors import PublicError
from meadow.data.readers.cells import category
from meadow.data.spreads import Spread
from meadow.data.target_description import MASK_VALUES, DescribedTarget
from meadow.settings import DeclaredColumn

RARE = 2  # a name that occurs this often or less may be a person's, and is withheld


def declared_spread(column: DeclaredColumn) -> Spread:
    """A range counts as evenly filled."""
    if column.range:
        return Spread(mean=sum(column.range) / 2, variance=(column.range[1] - column.range[0]) ** 2 / 12)
    return Spread(mean=column.mean or 0, variance=(column.deviation or 1) ** 2)


def restrict_target(
    found: DescribedTarget, held: Dataset, field: str | None, name: str, declared: Declarations, setting: str
) -> Iterator[str]:
    """Cut a description of the `held` examples down to what may leave. Yield warnings about those examples."""
    part = held.parts["train"]
    y = mapped(part.y)[field] if field else mapped(part.y)
    column, seen, is_lone_value = declared.column(name), found.labels or [], y.size == len(y)
    found.train_labels = None
    if classes := declared.classes_of(name):
        names = [category(str(each)) if held.layout.columns else str(each) for each in classes]
        _declare_classes(found, names if y.dtype.kind in "US" else classes, setting)
        known = dict(found.labels or ())
        if is_lone_value and (missed := len(part.rows) - sum(count for label, count in seen if label in known)):
            if missed == len(part.rows) > RARE and seen:
                problem = "none of its held-out examples has a class that privacy.classes declares"
                raise PublicError(problem, "Write the classes as the data has them.")
            if seen:
                yield f"Warning: {missed:,} held-out example(s) have a class that privacy.classes lacks"
    elif column and held.layout.columns:
        found.label_kind, found.labels, found.target_spread = "real", None, declared_spread(column)
    elif not len(part.rows):
        _without_examples(found, is_lone_value, setting == "values" or bool(held.layout.horizon))
    elif found.label_kind == "text" and found.labels:
        found.labels = [(label, count) for label, count in seen if count > RARE]
        if rare := len(seen) - len(found.labels):
            yield (
                f"Warning: {rare:,} class(es) are withheld, since they have {RARE} held-out examples or fewer. Unless "
                "another device names them, they are not learnt. Declare them in privacy.classes"
            )


def _declare_classes(found: DescribedTarget, classes: list[int] | list[str] | list[int | str], setting: str) -> None:
    is_text, width = found.label_kind == "text", int(np.prod(found.target_shape))
    numbers = [each for each in classes if isinstance(each, int)]
    if not (is_text or numbers):
        raise PublicError("privacy.classes has names, and its targets are numbers", "Declare the classes' numbers.")
    found.target_spread, found.target_values = None, []
    if width == 1:
        found.label_kind, found.labels = "text" if is_text else "whole", [(each, 0) for each in sorted(classes)]
    elif len(found.target_shape) == 1 and sorted(numbers) == list(range(width)) and setting != "labels":
        found.label_kind, found.labels = "one_hot", [(each, 0) for each in range(width)]
    elif numbers and min(numbers) >= 0 and max(numbers) < MASK_VALUES:  # a class at each pixel, step or label
        found.label_kind, found.labels, found.target_values = "real", None, sorted(numbers)
    else:
        hint = f"For a class at each place, declare numbers from 0 to {MASK_VALUES - 1}."
        raise PublicError("privacy.classes does not suit targets of several values", hint)


def _without_examples(found: DescribedTarget, is_lone_value: bool, is_quantity: bool) -> None:
    """Describe the target so that the other devices decide what it is."""
    found.target_spread = None
    if is_quantity or found.label_kind == "text":
        return
    if not is_lone_value:
        hint = "Declare privacy.classes, or set training.target to values. Or add data, or raise training.holdout."
        raise PublicError("it has no held-out example to show what its targets are", hint)
    found.label_kind, found.labels = "whole", []
