"""The merged description of the fleet's data, frozen before round 1 so that labels mean the same everywhere."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from meadow import formats
from meadow.data import from_dataset
from meadow.data.agreement import input_form, job_of, require_agreement, targets_named
from meadow.data.columns import SchemaColumn, column_misfit, merge_columns, pooled
from meadow.data.dataset import Sound
from meadow.data.description import Description, Input
from meadow.data.from_dataset import IfFromDataset, class_conflict, varies
from meadow.data.options import FOR_PREDICTING, Reading, SplitOrigin
from meadow.data.overview import Overview
from meadow.data.readers.clips import FULL_SCALE
from meadow.data.readers.folders import natural
from meadow.data.target_description import DescribedTarget
from meadow.data.target_schema import FleetTarget, Target, TargetSchema
from meadow.data.targets import label_name
from meadow.errors import InputError
from meadow.settings import Training
from meadow.text import printable

WHITE_8_BIT, WHITE_16_BIT = 255, 65535


class ScaledInput(Input):
    divide_by: float


class Schema(TargetSchema, BaseModel):
    format: int = formats.SCHEMA
    input_shape: list[int]
    eight_bit_images: bool
    divide_by: float
    inputs: list[ScaledInput] = []  # where there are several
    columns: list[SchemaColumn] = []
    features: list[str] = []  # a table's inputs in the model's order: a column, or COLUMN=CATEGORY
    characters: str | None = None  # a character is encoded as 1 plus its index here, and 0 is padding
    scaled_by_model: list[int] = []  # indices of the inputs that the model rescales itself, and Meadow leaves raw
    sixteen_bit_images: bool = False
    pixel_scale: tuple[float, float] | None = None  # the pixels' mean and deviation, after `divide_by`
    label: str | None = None  # the name of a table's label column
    reading: dict[str, Any] = {}  # how the files were read. Empty in a schema from Meadow 0.2
    split: SplitOrigin | None = None
    targets: list[Target] = []  # where there are several
    single_output: bool = True  # False if the model has an output for each of the `targets`
    class_weights: list[float] = []  # by class, in the training loss
    mean_class_weight: float | None = None  # over the fleet's training examples
    horizon: int | None = None  # of a forecast, in rows
    anomalies: bool = False  # the model reconstructs its input, and the error is the example's score
    threshold: float | None = None  # of anomaly scores. Only the schema inside model.keras has it
    sound: Sound | None = None
    from_load_data: bool = False  # the user's load_data made the examples, so an export cannot read their files
    from_dataset: IfFromDataset = None  # they came from a PyTorch Dataset, and reach the model as it gave them

    @property
    def varying_targets(self) -> bool:
        return varies(self.from_dataset)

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
        places = [] if self.sound else places  # every model takes samples from -1 to 1
        schema = self.model_copy(update={"scaled_by_model": sorted({*self.scaled_by_model, *places})}, deep=True)
        for place, each in enumerate(schema.inputs):
            each.divide_by = 1 if place in places else each.divide_by
        schema.divide_by = 1 if 0 in places else schema.divide_by
        return schema

    def misfit(self, data: Description) -> str | None:
        """Return why the data does not fit this schema, or None if it does."""
        theirs, ours = (job_of(each.horizon, bool(each.anomalies)) for each in (data, self))
        if theirs != ours:
            return f"its data was read for {theirs}, but the run is for {ours}"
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
        return None if self.anomalies else self._targets_misfit(data)

    def misfit_but_for_names(self, data: Description) -> str | None:
        """Like `misfit`, but new classes, categories and characters are no obstacle."""
        data = data.model_copy(deep=True)
        for column in data.columns:
            column.categories = column.categories and []
        for each in (data, *data.targets):
            each.labels = each.labels and []
        if data.characters is not None and self.characters is not None:
            data.characters, data.input_shape = "", self.input_shape
        return self.misfit(data)

    def _targets_misfit(self, data: Description) -> str | None:
        if (own := data.from_dataset) and (run := self.from_dataset):
            if own.targets_text() != run.targets_text():
                return f"its targets are {own.targets_text()}, but the run's are {run.targets_text()}"
            if problem := class_conflict([("in the run", run.class_names), ("in its data", own.class_names)]):
                return problem
        theirs, ours = (targets_named(target.name for target in each.targets) for each in (data, self))
        if theirs != ours:
            return f"it has {theirs}, but the run has {ours}"
        described = {each.name: each for each in data.targets}
        for target in self.targets:
            if problem := target.target_misfit(described[target.name]):
                return f"for {target.name!r}, {problem}"
        return None if self.targets else self.target_misfit(data)


def merge(descriptions: Mapping[str, Description], settings: Training, earlier: Schema | None = None) -> Schema:
    """Merge the devices' descriptions. Raise InputError, naming two that differ, if they cannot train one model.

    An `earlier` schema decides whether the targets are classes. `carry_over` applies the rest of that schema.
    """
    descriptions = dict(sorted(descriptions.items(), key=lambda item: natural(item[0])))
    everyone = list(descriptions.values())
    require_agreement(descriptions, settings)
    first, scales, reading = everyone[0], settings.scale == "auto", Reading.of(settings)
    schema = Schema(
        input_shape=first.input_shape,
        eight_bit_images=first.eight_bit_images,
        divide_by=WHITE_8_BIT if first.eight_bit_images and scales else 1,
        inputs=[
            ScaledInput(**each.model_dump(), divide_by=WHITE_8_BIT if each.eight_bit_images and scales else 1)
            for each in first.inputs
        ],
        **_merged_targets(everyone, settings, earlier),
        reading=reading.model_dump(include=FOR_PREDICTING),
        split=reading.split,
        label=None if first.targets else _label(everyone, settings),
        horizon=first.horizon,
        anomalies=bool(first.anomalies),
        from_dataset=from_dataset.merged({name: each.from_dataset for name, each in descriptions.items()}),
    )
    if sounds := [each.sound for each in everyone if each.sound]:
        schema.sound, schema.divide_by = min(sounds, key=lambda each: each.recorded_rate), FULL_SCALE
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
    if first.characters is not None:
        schema.characters = "".join(sorted({character for each in everyone for character in each.characters or ""}))
        schema.input_shape = max(each.input_shape for each in everyone)
    if schema.anomalies:
        schema.output_shape = list(schema.input_shape)
    return schema


def target_doubts(descriptions: Iterable[Description], settings: Training) -> list[str]:
    """Return a warning for each target whose whole numbers could be either classes or a quantity."""
    targets = _fleet_targets(list(descriptions), settings)
    return [doubt for name, each in targets.items() if (doubt := each.doubt(name))]


def _fleet_targets(everyone: list[Description], settings: Training) -> dict[str | None, FleetTarget]:
    """Return the targets by name. A lone target has the key None."""
    first, examples = everyone[0], [each.train for each in everyone]
    is_perceptual = bool(
        first.eight_bit_images or first.sixteen_bit_images or first.characters is not None or first.sound
    )
    setting = "values" if first.horizon else settings.target

    def target(described: Sequence[DescribedTarget], label: str | None, name: str | None) -> FleetTarget:
        dtype = first.from_dataset.target_type(name) if first.from_dataset else None
        return FleetTarget(described, examples, setting, label, is_perceptual, settings.loss, dtype)

    if not first.targets:
        return {None: target(everyone, _label(everyone, settings), None)}
    by_name = [{target.name: target for target in each.targets} for each in everyone]
    return {name: target([each[name] for each in by_name], name, name) for name in by_name[0]}


def _merged_targets(everyone: list[Description], settings: Training, earlier: Schema | None) -> dict[str, Any]:
    """Return the schema's fields that are about its targets."""
    fleet_targets, scales = _fleet_targets(everyone, settings), settings.scale == "auto" and bool(everyone[0].columns)
    if None in fleet_targets:
        lone = earlier if earlier and not (earlier.targets or earlier.anomalies) else None
        return dict(fleet_targets[None].merged(scales and not everyone[0].anomalies, lone))
    before: dict[str | None, Target] = {each.name: each for each in earlier.targets} if earlier else {}
    targets = []
    for name, target in fleet_targets.items():
        try:
            targets.append(Target(name=name, **dict(target.merged(scales, before.get(name)))))
        except InputError as error:
            raise InputError(printable(f"for {name!r}, {error.message}"), error.hint) from None
    return {"classes": [], "one_hot": False, "output_shape": [len(targets)], "targets": targets}


def _label(everyone: list[Description], settings: Training) -> str | None:
    """Return the name of a table's label column. Under anomalies, only some devices may have one."""
    names = [label_name(each.overview or Overview()) for each in everyone]
    if everyone[0].anomalies or everyone[0].horizon:
        return next(filter(None, [*names, *settings.labels]), None)
    return names[0]
