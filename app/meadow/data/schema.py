"""The merged description of the fleet's data, frozen before round 1 so that labels mean the same everywhere."""

from collections.abc import Mapping

from pydantic import BaseModel

from meadow import formats
from meadow.data.description import AUTO_CLASS_LIMIT, MAX_CLASSES, Description
from meadow.errors import InputError
from meadow.settings import Training


class Schema(BaseModel):
    format: int = formats.SCHEMA
    input_shape: list[int]
    eight_bit_images: bool
    divide_by: float
    classes: list[int] | list[str]  # by output index; empty where the targets are quantities
    one_hot: bool
    output_shape: list[int]

    def misfit(self, data: Description) -> str | None:
        """Why this data cannot be used with the schema, if it cannot."""
        theirs, ours = _inputs(data), _inputs(self)
        if theirs != ours:
            return f"its examples are {theirs}, but the run's are {ours}"
        if not self.classes:
            if data.label_kind == "text" or data.target_shape != self.output_shape:
                return f"its targets are {_targets(data)}, but the run's have the shape {tuple(self.output_shape)}"
        elif data.labels is None:
            return f"its targets are {_targets(data)}, but the run's are classes"
        elif unknown := {label for label, _ in data.labels} - set(self.classes):
            return f"it has labels that the run has not: {', '.join(sorted(map(repr, unknown))[:5])}"
        return None


def merge(descriptions: Mapping[str, Description], settings: Training) -> Schema:
    """Raises InputError, naming two that differ, if the data cannot train one model."""
    first_name, first = next(iter(descriptions.items()))
    for name, other in descriptions.items():
        for what, form in (("examples", _inputs), ("targets", _targets)):
            if form(other) != form(first):
                raise InputError(
                    f"the {what} on {name} are {form(other)}, but on {first_name} they are {form(first)}",
                    "Prepare the data in the same way everywhere.",
                )
    classes = _classes(list(descriptions.values()), settings.target)
    return Schema(
        input_shape=first.input_shape,
        eight_bit_images=first.eight_bit_images,
        divide_by=255 if first.eight_bit_images and settings.scale == "auto" else 1,
        classes=classes,
        one_hot=bool(classes) and first.label_kind == "one_hot",
        output_shape=[len(classes)] if classes else first.target_shape,
    )


def _classes(descriptions: list[Description], target: str) -> list[int] | list[str]:
    text = descriptions[0].label_kind == "text"
    if any(description.labels is None for description in descriptions):
        if target == "classes" or text:
            raise InputError(
                f"the targets cannot be read as {'quantities' if target == 'values' else 'classes'}",
                f"Classes are up to {MAX_CLASSES:,} different whole numbers or names, and quantities are numbers. "
                "Check the data and training.target.",
            )
        return []
    labels = {label for description in descriptions for label, _ in description.labels or ()}
    if len(labels) < 2:
        raise InputError(f"every example has the label {next(iter(labels), None)!r}", "Add examples of another class.")
    if text:
        return sorted(map(str, labels))
    numbers = sorted(map(int, labels))
    if numbers[0] >= 0 and numbers[-1] < AUTO_CLASS_LIMIT:
        return list(range(numbers[-1] + 1))  # so that output 7 means label 7, even if nobody has a 6
    return numbers


def _inputs(data: Description | Schema) -> str:
    return f"{'8-bit images' if data.eight_bit_images else 'numbers'} of shape {tuple(data.input_shape)}"


def _targets(data: Description) -> str:
    return "text" if data.label_kind == "text" else f"numbers of shape {tuple(data.target_shape)}"
