"""The merged description of the fleet's data, frozen before round 1 so that labels mean the same everywhere."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from meadow import formats
from meadow.data import limits
from meadow.data.columns import SchemaColumn, column_misfit, merge_columns, pooled
from meadow.data.dataset import Sound
from meadow.data.description import AUTO_CLASS_LIMIT, Description, Input
from meadow.data.options import FOR_PREDICTING, Reading, SplitOrigin
from meadow.data.overview import Overview
from meadow.data.readers.folders import natural
from meadow.data.targets import Guess, guess_target, label_name
from meadow.errors import InputError
from meadow.settings import Training

WHITE_8_BIT, WHITE_16_BIT = 255, 65535
SAME_WAY = "Prepare the data in the same way everywhere."


class ScaledInput(Input):
    divide_by: float


class Target(BaseModel):
    """One of several named targets. Its other fields mean what the schema's do for a lone target."""

    name: str
    classes: list[int] | list[str]
    one_hot: bool
    output_shape: list[int]
    target_mean: float | None = None
    target_deviation: float | None = None
    target_values: list[int] = []
    outputs: str | None = None


class Schema(BaseModel):
    format: int = formats.SCHEMA
    input_shape: list[int]
    eight_bit_images: bool
    divide_by: float
    inputs: list[ScaledInput] = []  # where there are several
    columns: list[SchemaColumn] = []
    features: list[str] = []  # a table's inputs in the model's order: a column, or COLUMN=CATEGORY
    characters: str | None = None  # a character is encoded as 1 plus its index here, and 0 is padding
    scaled_by_model: list[int] = []  # indices of the inputs that the model rescales itself, and Meadow leaves raw
    classes: list[int] | list[str]  # by output index; empty where the targets are quantities
    one_hot: bool
    output_shape: list[int]
    target_mean: float | None = None  # of a table's quantity
    target_deviation: float | None = None
    target_values: list[int] = []  # the values that occur, if each target is several small whole numbers
    sixteen_bit_images: bool = False
    pixel_scale: tuple[float, float] | None = None  # the mean and deviation of 16-bit images, after `divide_by`
    outputs: str | None = None  # a classifier's: probabilities, logits, or a `class` as one number to be rounded
    label: str | None = None  # the name of a table's label column
    reading: dict[str, Any] = {}  # how the files were read. Empty in a schema from Meadow 0.2
    split: SplitOrigin | None = None
    targets: list[Target] = []  # where there are several
    single_output: bool = True  # False if the model has an output for each of the `targets`
    class_weights: list[float] = []  # by class, in the training loss
    horizon: int | None = None  # of a forecast, in rows
    anomalies: bool = False  # the model reconstructs its input, and the error is the example's score
    sound: Sound | None = None

    @property
    def holds_images(self) -> bool:
        return self.eight_bit_images or self.sixteen_bit_images

    @property
    def image_shape(self) -> list[int] | None:
        return self.input_shape if self.holds_images and self.input_shape[-1] in (1, 3, 4) else None

    def reading_again(self, reading: Reading) -> Reading:
        """Return how to read the data once this schema is frozen."""
        known = [column.name for column in self.columns] if self.split else []
        return reading.changed(image_shape=self.image_shape, split=self.split, known_inputs=known)

    def leaving_raw(self, places: list[int]) -> "Schema":
        """Return a copy that does not scale the inputs at `places`, since the model scales those itself.

        `divide_by` thus still says what a user of the model must do.
        """
        schema = self.model_copy(update={"scaled_by_model": sorted({*self.scaled_by_model, *places})}, deep=True)
        for place, each in enumerate(schema.inputs):
            each.divide_by = 1 if place in places else each.divide_by
        schema.divide_by = 1 if 0 in places else schema.divide_by
        return schema

    def misfit(self, data: Description) -> str | None:
        """Return why the data does not fit this schema, or None if it does."""
        theirs, ours = input_form(data), input_form(self)
        if theirs != ours:
            return f"its examples are {theirs}, but the run's are {ours}"
        if problem := column_misfit(data.columns, self.columns, data.empty_columns):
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


def merge(descriptions: Mapping[str, Description], settings: Training, earlier: Schema | None = None) -> Schema:
    """Merge the devices' descriptions. Raise InputError, naming two that differ, if they cannot train one model.

    An `earlier` schema decides whether the targets are classes. `carry_over` applies the rest of that schema.
    """
    descriptions = dict(sorted(descriptions.items(), key=lambda item: natural(item[0])))
    everyone = list(descriptions.values())
    first_name, first = next(iter(descriptions.items()))
    for name, other in descriptions.items():
        for what, form in (("examples", input_form), ("targets", _targets)):
            if form(other) != form(first):
                label = " If the labels are names, list their column in training.categorical." * (
                    what == "targets" and bool(first.columns)
                )
                problem = f"the {what} on {name} are {form(other)}, but on {first_name} they are {form(first)}"
                raise InputError(problem, SAME_WAY + label)
    is_quantity = not earlier.classes if earlier else guess_pooled(everyone, settings).is_quantity
    is_quantity &= settings.target != "classes"
    classes, scales = _classes(everyone, settings.target, is_quantity, bool(earlier)), settings.scale == "auto"
    reading = Reading.of(settings)
    schema = Schema(
        input_shape=first.input_shape,
        eight_bit_images=first.eight_bit_images,
        divide_by=WHITE_8_BIT if first.eight_bit_images and scales else 1,
        inputs=[
            ScaledInput(**each.model_dump(), divide_by=WHITE_8_BIT if each.eight_bit_images and scales else 1)
            for each in first.inputs
        ],
        classes=classes,
        one_hot=bool(classes) and first.label_kind == "one_hot",
        output_shape=[len(classes)] if classes else first.target_shape,
        reading=reading.model_dump(include=FOR_PREDICTING),
        split=reading.split,
        label=label_name(first.overview or Overview()),
    )
    if not classes and all(each.target_values for each in everyone):
        schema.target_values = sorted({value for each in everyone for value in each.target_values})
    if any(each.sixteen_bit_images for each in everyone):
        schema.eight_bit_images, schema.sixteen_bit_images = False, True
        schema.divide_by = WHITE_16_BIT if scales else 1
        if scales and all(each.sixteen_bit_images for each in everyone):  # such sensors use little of their range
            mean, deviation = pooled([(each.train, each.pixel_spread) for each in everyone if each.pixel_spread])
            schema.pixel_scale = mean / WHITE_16_BIT, deviation / WHITE_16_BIT
    if first.columns:
        schema.columns = merge_columns(descriptions, scales, settings.missing == "fill")
        schema.features = [feature for column in schema.columns for feature in column.features()]
        schema.input_shape = [*first.input_shape[:-1], len(schema.features)]
        if scales and not classes:
            spreads = [(each.train, each.target_spread) for each in everyone if each.target_spread]
            schema.target_mean, schema.target_deviation = pooled(spreads)
    if first.characters is not None:
        schema.characters = "".join(sorted({character for each in everyone for character in each.characters or ""}))
        schema.input_shape = max(each.input_shape for each in everyone)
    return schema


def guess_pooled(descriptions: Iterable[Description], settings: Training) -> Guess:
    """Guess whether the targets are a quantity, from the labels of the whole fleet."""
    everyone, counts = list(descriptions), Counter[int | str]()
    is_stated = settings.target != "auto" or "crossentropy" in (settings.loss or "").lower()
    if is_stated or any(each.labels is None or each.label_kind != "whole" for each in everyone):
        return Guess(False)
    for each in everyone:
        counts.update(dict(each.labels or ()))
    first = everyone[0]
    is_perceptual = first.eight_bit_images or first.sixteen_bit_images or first.characters is not None
    return guess_target(list(counts.items()), label_name(first.overview or Overview()), is_perceptual)


def _classes(
    descriptions: list[Description], target: str, is_quantity: bool, allows_one: bool
) -> list[int] | list[str]:
    text = descriptions[0].label_kind == "text"
    if is_quantity and not text:
        return []
    labels = {label for description in descriptions for label, _ in description.labels or ()}
    if any(description.labels is None for description in descriptions) or len(labels) > limits.CLASSES:
        if (target == "classes" and not all(each.target_values for each in descriptions)) or text:
            raise InputError(
                f"the targets cannot be read as {'quantities' if target == 'values' else 'classes'}",
                f"Classes are up to {limits.CLASSES:,} different whole numbers or names, and quantities are numbers. "
                "Check the data and training.target.",
            )
        return []
    if len(labels) < 2 - allows_one:
        raise InputError(f"every example has the label {next(iter(labels), None)!r}", "Add examples of another class.")
    if text:
        names = sorted(map(str, labels))
        return sorted(names, key=natural) if all(map(str.isdecimal, names)) else names
    numbers = sorted(map(int, labels))
    if numbers[0] >= 0 and numbers[-1] < AUTO_CLASS_LIMIT:
        return list(range(numbers[-1] + 1))  # so that output 7 means label 7, even if nobody has a 6
    return numbers


def input_form(data: Description | Schema) -> str:
    """Describe the inputs' kind and shape, which must be the same on every device."""
    if data.characters is not None:
        return "text"
    if data.columns:
        return f"windows of {data.input_shape[0]} rows" if len(data.input_shape) > 1 else "rows of a table"
    first = Input(name="", shape=data.input_shape, eight_bit_images=data.eight_bit_images or data.sixteen_bit_images)
    return " and ".join(
        f"{'images' if each.eight_bit_images else 'numbers'} of shape {tuple(each.shape)}"
        + (f" named {each.name!r}" if each.name else "")
        for each in data.inputs or [first]
    )


def _targets(data: Description) -> str:
    return "text" if data.label_kind == "text" else f"numbers of shape {tuple(data.target_shape)}"
