"""Turns `training.class_weight` into a weight for each of the run's classes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from meadow.data.description import Description
from meadow.data.labels import truth_of
from meadow.data.target_description import DescribedTarget
from meadow.errors import InputError
from meadow.text import list_names, printable


def class_weights(
    setting: str | Mapping[str, float] | None, classes: Sequence[int | str], descriptions: Iterable[Description]
) -> list[float]:
    """Return the weights by class index, or [] without the setting. Raise InputError if it does not suit the data."""
    if setting is None:
        return []
    if not classes:
        raise InputError(
            "training.class_weight needs one class for each example, and this job's targets are not that",
            "Remove training.class_weight. If the targets are whole numbers that stand for classes, "
            "set training.target to classes.",
        )
    if isinstance(setting, str):
        return _balanced(classes, descriptions)
    weights = {_class_named(name, classes): weight for name, weight in setting.items()}
    if len(weights) < len(setting):
        raise InputError("training.class_weight names a class twice", "Give each class one weight.")
    return [weights.get(each, 1.0) for each in classes]


def training_counts(classes: Sequence[int | str], descriptions: Iterable[DescribedTarget]) -> list[int]:
    """Return the devices' number of training examples in each class."""
    counts = Counter[int | str]()
    for each in descriptions:
        counts.update(dict(each.train_labels or ()))
    return [counts[each] for each in classes]


def _balanced(classes: Sequence[int | str], descriptions: Iterable[Description]) -> list[float]:
    """Give each class the same total weight, as scikit-learn does. A class with no training example weighs 1."""
    counts = training_counts(classes, descriptions)
    present = sum(map(bool, counts))
    return [sum(counts) / (present * count) if count else 1.0 for count in counts]


def _class_named(name: str, classes: Sequence[int | str]) -> int | str:
    exact = [each for each in classes if str(each) == name]
    # YAML reads the keys yes, on and True as true.
    alike = [each for each in classes if name in ("true", "false") and truth_of(each) == truth_of(name)]
    if len(found := exact or alike) != 1:
        hint = f"The classes are {list_names([repr(each) for each in classes])}."
        raise InputError(f"training.class_weight names {name!r}, which is not a class of this data", printable(hint))
    return found[0]
