"""Checks that the devices' data can train one model, and that it suits the job in the settings."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from meadow.data.dataset import Sound
from meadow.data.description import Description, Input
from meadow.data.from_dataset import KEEP_AS_A_LIST, FromDataset, require_suited_to_varying, varies
from meadow.data.target_schema import target_form
from meadow.errors import InputError
from meadow.settings import Training
from meadow.text import printable

SAME_WAY = "Prepare the data in the same way everywhere."
UPGRADE = "If it runs an older Meadow, upgrade it with fleet deploy."


class HasInputs(Protocol):
    """A description or a schema."""

    input_shape: list[int]
    eight_bit_images: bool
    characters: str | None
    sound: Sound | None
    from_dataset: FromDataset | None

    @property
    def sixteen_bit_images(self) -> bool: ...
    @property
    def columns(self) -> Sequence[object]: ...
    @property
    def inputs(self) -> Sequence[Input]: ...


def require_agreement(descriptions: Mapping[str, Description], settings: Training) -> None:
    """Raise InputError, naming a device, if its data differs in kind from the first one's or does not suit the job."""
    first_name, first = next(iter(descriptions.items()))
    if varies(first.from_dataset):
        require_suited_to_varying(settings)
    for name, other in descriptions.items():
        _require_the_job(name, other, settings)
        for what, form in (("examples", input_form), ("targets", _targets)):
            if form(other) != form(first):
                label = " If the labels are names, list their column in training.categorical." * (
                    what == "targets" and bool(first.columns)
                )
                if what == "targets" and varies(first.from_dataset) != varies(other.from_dataset):
                    label = f" {KEEP_AS_A_LIST}"
                problem = f"the {what} on {name} are {form(other)}, but on {first_name} they are {form(first)}"
                raise InputError(problem, SAME_WAY + label)


def _require_the_job(name: str, data: Description, settings: Training) -> None:
    if settings.horizon and not data.columns:
        hint = "Give a table with a row for each reading, such as a CSV file, or remove training.horizon."
        raise InputError(f"training.horizon needs a table, but the examples on {name} are {input_form(data)}", hint)
    found, asked = job_of(data.horizon, bool(data.anomalies)), job_of(settings.horizon, settings.target == "anomalies")
    hint = f"If it is a share, make it again with these settings. {UPGRADE}"
    if found != asked:
        raise InputError(f"the data on {name} was read for {found}, but the settings ask for {asked}", hint)
    if data.columns and len(settings.labels) > 1:
        found, asked = targets_named(each.name for each in data.targets), targets_named(settings.labels)
        if found.casefold() != asked.casefold():
            raise InputError(f"the data on {name} has {found}, but training.label names {asked}", hint)
    if data.anomalies and (data.inputs or data.characters is not None):
        problem = f"training.target is anomalies, but the examples on {name} are {input_form(data)}"
        raise InputError(problem, "Give a table, images or one array of numbers, which a model can reconstruct.")


def job_of(horizon: int | None, anomalies: bool) -> str:
    if horizon:
        return f"a forecast {horizon:,} row(s) ahead"
    return "finding anomalies" if anomalies else "predicting each example's own target"


def targets_named(names: Iterable[str]) -> str:
    listed = ", ".join(sorted(sorted(map(repr, names)), key=str.casefold))
    return printable(f"the targets {listed}") if listed else "one target"


def input_form(data: HasInputs) -> str:
    """Describe the inputs' kind and shape, which must be the same on every device."""
    if data.from_dataset:
        return data.from_dataset.inputs_text()
    if data.characters is not None:
        return "text"
    if data.sound:
        return f"clips of {data.input_shape[0]:,} samples at {data.sound.sample_rate:,} Hz"
    if data.columns:
        return f"windows of {data.input_shape[0]} rows" if len(data.input_shape) > 1 else "rows of a table"
    first = Input(name="", shape=data.input_shape, eight_bit_images=data.eight_bit_images or data.sixteen_bit_images)
    return " and ".join(
        f"{'images' if each.eight_bit_images else 'numbers'} of shape {tuple(each.shape)}"
        + (f" named {each.name!r}" if each.name else "")
        for each in data.inputs or [first]
    )


def _targets(data: Description) -> str:
    if data.from_dataset:
        return data.from_dataset.targets_text()
    named = sorted(data.targets, key=lambda each: each.name)
    return " and ".join(f"{target_form(each)} named {each.name!r}" for each in named) or target_form(data)
