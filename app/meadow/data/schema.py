"""The merged description of the fleet's data, frozen before round 1 so that labels mean the same everywhere."""

from collections.abc import Mapping

from pydantic import BaseModel

from meadow import formats
from meadow.data import limits
from meadow.data.columns import SchemaColumn, column_misfit, merge_columns, pooled
from meadow.data.description import AUTO_CLASS_LIMIT, Description, Input
from meadow.data.readers.folders import natural
from meadow.errors import InputError
from meadow.settings import Training

SAME_WAY = "Prepare the data in the same way everywhere."


class ScaledInput(Input):
    divide_by: float


class Schema(BaseModel):
    format: int = formats.SCHEMA
    input_shape: list[int]
    eight_bit_images: bool
    divide_by: float
    inputs: list[ScaledInput] = []  # where there are several
    columns: list[SchemaColumn] = []
    features: list[str] = []  # a table's inputs in the model's order: a column, or COLUMN=CATEGORY
    characters: str | None = None  # a text's input is 1 plus the character's place here, and 0 is padding
    scaled_by_model: list[int] = []  # the inputs, by place, that the model rescales itself and Meadow leaves raw
    classes: list[int] | list[str]  # by output index; empty where the targets are quantities
    one_hot: bool
    output_shape: list[int]
    target_mean: float | None = None  # of a table's quantity
    target_deviation: float | None = None

    @property
    def image_shape(self) -> list[int] | None:
        return self.input_shape if self.eight_bit_images and self.input_shape[-1] in (1, 3, 4) else None

    def leaving_raw(self, places: list[int]) -> "Schema":
        """For inputs that the model scales itself. `divide_by` then still says what its user must do."""
        schema = self.model_copy(update={"scaled_by_model": sorted({*self.scaled_by_model, *places})}, deep=True)
        for place, each in enumerate(schema.inputs):
            each.divide_by = 1 if place in places else each.divide_by
        schema.divide_by = 1 if 0 in places else schema.divide_by
        return schema

    def misfit(self, data: Description) -> str | None:
        """Why this data cannot be used with the schema, if it cannot."""
        theirs, ours = _inputs(data), _inputs(self)
        if theirs != ours:
            return f"its examples are {theirs}, but the run's are {ours}"
        if problem := column_misfit(data.columns, self.columns):
            return problem
        if data.characters is not None:
            if data.input_shape > self.input_shape:
                return f"it has a text of {data.input_shape[0]} characters, and the run takes {self.input_shape[0]}"
            if new := set(data.characters) - set(self.characters or ""):
                return f"it has characters that the run has not: {''.join(sorted(new)[:20])!r}"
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
    descriptions = dict(sorted(descriptions.items(), key=lambda item: natural(item[0])))
    everyone = list(descriptions.values())
    first_name, first = next(iter(descriptions.items()))
    for name, other in descriptions.items():
        for what, form in (("examples", _inputs), ("targets", _targets)):
            if form(other) != form(first):
                label = " If the labels are names, list their column in training.categorical." * (
                    what == "targets" and bool(first.columns)
                )
                problem = f"the {what} on {name} are {form(other)}, but on {first_name} they are {form(first)}"
                raise InputError(problem, SAME_WAY + label)
    classes, scales = _classes(everyone, settings.target), settings.scale == "auto"
    schema = Schema(
        input_shape=first.input_shape,
        eight_bit_images=first.eight_bit_images,
        divide_by=255 if first.eight_bit_images and scales else 1,
        inputs=[
            ScaledInput(**each.model_dump(), divide_by=255 if each.eight_bit_images and scales else 1)
            for each in first.inputs
        ],
        classes=classes,
        one_hot=bool(classes) and first.label_kind == "one_hot",
        output_shape=[len(classes)] if classes else first.target_shape,
    )
    if first.columns:
        schema.columns = merge_columns(descriptions, scales)
        schema.features = [feature for column in schema.columns for feature in column.features()]
        schema.input_shape = [*first.input_shape[:-1], len(schema.features)]
        if scales and not classes:
            spreads = [(each.train, each.target_spread) for each in everyone if each.target_spread]
            schema.target_mean, schema.target_deviation = pooled(spreads)
    if first.characters is not None:
        schema.characters = "".join(sorted({character for each in everyone for character in each.characters or ""}))
        schema.input_shape = max(each.input_shape for each in everyone)
    return schema


def _classes(descriptions: list[Description], target: str) -> list[int] | list[str]:
    text = descriptions[0].label_kind == "text"
    labels = {label for description in descriptions for label, _ in description.labels or ()}
    if any(description.labels is None for description in descriptions) or len(labels) > limits.CLASSES:
        if target == "classes" or text:
            raise InputError(
                f"the targets cannot be read as {'quantities' if target == 'values' else 'classes'}",
                f"Classes are up to {limits.CLASSES:,} different whole numbers or names, and quantities are numbers. "
                "Check the data and training.target.",
            )
        return []
    if len(labels) < 2:
        raise InputError(f"every example has the label {next(iter(labels), None)!r}", "Add examples of another class.")
    if text:
        names = sorted(map(str, labels))
        return sorted(names, key=natural) if all(map(str.isdecimal, names)) else names
    numbers = sorted(map(int, labels))
    if numbers[0] >= 0 and numbers[-1] < AUTO_CLASS_LIMIT:
        return list(range(numbers[-1] + 1))  # so that output 7 means label 7, even if nobody has a 6
    return numbers


def _inputs(data: Description | Schema) -> str:
    """What must be the same everywhere."""
    if data.characters is not None:
        return "text"
    if data.columns:
        return f"windows of {data.input_shape[0]} rows" if len(data.input_shape) > 1 else "rows of a table"
    first = Input(name="", shape=data.input_shape, eight_bit_images=data.eight_bit_images)
    return " and ".join(
        f"{'8-bit images' if each.eight_bit_images else 'numbers'} of shape {tuple(each.shape)}"
        + (f" named {each.name!r}" if each.name else "")
        for each in data.inputs or [first]
    )


def _targets(data: Description) -> str:
    return "text" if data.label_kind == "text" else f"numbers of shape {tuple(data.target_shape)}"
