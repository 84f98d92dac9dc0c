"""Builds the schema of a run started with `--from`, so that the earlier run's weights keep their meaning."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from meadow.data.agreement import job_of
from meadow.data.columns import SchemaColumn
from meadow.data.from_dataset import NUMBER_ALIKE, VARYING, FromDataset, class_conflict
from meadow.data.schema import Schema
from meadow.data.target_schema import Target, TargetSchema
from meadow.errors import InputError
from meadow.settings import Training
from meadow.text import list_names, printable

START_ANEW = "Or train a new model, without --from."

Item = TypeVar("Item")


def require_same_job(earlier: Schema, settings: Training) -> None:
    """Raise InputError if the settings ask for another kind of job than the earlier model's."""
    before, now = job_of(earlier.horizon, earlier.anomalies), job_of(settings.horizon, settings.target == "anomalies")
    if before != now:
        hint = f"Use the earlier run's training.target and training.horizon. {START_ANEW}"
        raise InputError(f"the earlier model is for {before}, but these settings are for {now}", hint)


def carry_over(earlier: Schema, new: Schema) -> Schema:
    """Keep the earlier classes, columns, categories and scaling in their places, and append what is new."""
    for what, kind in (("inputs", _kind_of_inputs), ("targets", _kind_of_targets)):
        if kind(earlier) != kind(new):
            problem = f"the earlier model's {what} are {kind(earlier)}, but this data's are {kind(new)}"
            raise InputError(problem, f"Use the earlier run's data settings. {START_ANEW}")
    images = ("eight_bit_images", "sixteen_bit_images", "divide_by", "scaled_by_model", "pixel_scale")
    kept = {key: getattr(earlier, key) for key in (*images, "sound", "split")}
    schema = new.model_copy(update=kept | _target(earlier, new), deep=True)
    by_name = {each.name: each for each in new.targets}
    schema.targets = [_one_of_several(before, by_name[before.name]) for before in earlier.targets]
    if earlier.from_dataset and schema.from_dataset:
        _carry_dataset(earlier.from_dataset, schema.from_dataset)
    if earlier.inputs:
        schema.inputs, schema.input_shape = earlier.inputs, earlier.input_shape
    if earlier.columns:
        schema.columns = _columns(earlier.columns, new.columns)
        schema.features = [feature for column in schema.columns for feature in column.features()]
        schema.input_shape[-1] = len(schema.features)
    if earlier.characters is not None:
        schema.characters = "".join(_appended(earlier.characters, new.characters or ""))
        schema.input_shape = max(earlier.input_shape, new.input_shape)
    if schema.anomalies:
        if added := [repr(each) for each in schema.features if each not in earlier.features]:
            problem = f"the earlier model cannot reconstruct the new inputs {list_names(added)}"
            raise InputError(printable(problem), f"Leave them out of the data. {START_ANEW}")
        schema.output_shape = list(schema.input_shape)
    return schema


def _carry_dataset(earlier: FromDataset, new: FromDataset) -> None:
    """Give the new form the earlier class names too, and the earlier order of several inputs or targets."""
    if problem := class_conflict([("in the earlier run", earlier.class_names), ("in this data", new.class_names)]):
        raise InputError(problem, f"{NUMBER_ALIKE} {START_ANEW}")
    new.class_names = sorted({*earlier.class_names, *new.class_names})
    for before, now in ((earlier.inputs, new.inputs), (earlier.targets, new.targets)):
        now[:] = [each for old in before for each in now if each.name == old.name]


def _target(earlier: TargetSchema, new: TargetSchema) -> dict[str, Any]:
    """Return the fields of a target that depend on the earlier one."""
    fields: dict[str, Any] = {"target_mean": earlier.target_mean, "target_deviation": earlier.target_deviation}
    if earlier.classes:
        classes = _appended(earlier.classes, new.classes)
        fields |= {"classes": classes, "output_shape": [len(classes)]}
    # The values decide the loss, which must stay the same.
    return fields | {
        "target_values": sorted({*earlier.target_values, *new.target_values} if earlier.target_values else ())
    }


def _one_of_several(earlier: Target, new: Target) -> Target:
    target = new.model_copy(update=_target(earlier, new))
    if added := [repr(each) for each in target.classes[len(earlier.classes) :]]:
        problem = f"{new.name!r} has the new classes {list_names(added)}, and a model with several targets cannot grow"
        raise InputError(printable(problem), f"Leave those examples out. {START_ANEW}")
    return target


def changes(earlier: Schema, new: Schema) -> Iterator[str]:
    """Yield a notice for each difference between the earlier model's schema and the new data's."""
    if earlier.label and new.label and earlier.label.casefold() != new.label.casefold():
        problem = f"the earlier model predicts {earlier.label!r}, and its outputs keep that meaning and scale"
        yield printable(f"Warning: {problem}. If {new.label!r} is something else, train without --from")
    if earlier.sound and new.sound and new.sound.recorded_rate < earlier.sound.recorded_rate:
        rates = f"{new.sound.recorded_rate:,} Hz, and the earlier model's at {earlier.sound.recorded_rate:,} Hz"
        yield f"Warning: these clips were recorded at {rates}, so they lack high frequencies that it has learned"
    if not earlier.scaled_by_model and _is_scaled(earlier) != _is_scaled(new):
        yield "Warning: training.scale has no effect, since the earlier weights need the scaling that they had"
    for what, before, now in (
        ("classes", earlier.classes, new.classes),
        ("inputs", earlier.features, _features_named_as(earlier, new)),
    ):
        if added := [repr(each) for each in _appended(before, now)[len(before) :]]:
            yield printable(f"New {what}, which start untrained: {list_names(added)}")
        if gone := [repr(each) for each in _appended(now, before)[len(now) :]]:
            renamed = ". If one was renamed, the model must learn its new name" * bool(added)
            yield printable(f"The earlier model's {what} that this data lacks are kept: {list_names(gone)}{renamed}")


def _is_scaled(schema: Schema) -> bool:
    return schema.divide_by != 1 or any((column.mean, column.deviation) != (0, 1) for column in schema.columns)


def _appended(before: Sequence[Item], now: Sequence[Item]) -> list[Item]:
    return list(dict.fromkeys([*before, *now]))


def _columns(earlier: Sequence[SchemaColumn], new: Sequence[SchemaColumn]) -> list[SchemaColumn]:
    unmatched, columns = {column.name.casefold(): column for column in new}, []
    for before in earlier:
        if (now := unmatched.pop(before.name.casefold(), None)) is None:
            hint = f"Put it back under that name, and check training.inputs and training.ignore. {START_ANEW}"
            raise InputError(
                f"the earlier model takes the column {before.name!r}, which is no input of this data", hint
            )
        if (before.categories is None) != (now.categories is None):
            then = "numbers" if before.categories is None else "categories"
            hint = f"Check its values, and training.categorical. {START_ANEW}"
            raise InputError(f"the column {before.name!r} held {then} in the earlier run, and no longer does", hint)
        column = before.model_copy(update={"carry": now.carry, "clip": before.clip or now.clip})
        column.fill = now.fill if None in (before.fill, now.fill) else before.fill
        column.categories = before.categories and _appended(before.categories, now.categories or ())
        columns.append(column)
    return [*columns, *unmatched.values()]


def _features_named_as(earlier: Schema, new: Schema) -> list[str]:
    names = {column.name.casefold(): column.name for column in earlier.columns}
    renamed = (each.model_copy(update={"name": names.get(each.name.casefold(), each.name)}) for each in new.columns)
    return [feature for column in renamed for feature in column.features()]


def _kind_of_inputs(schema: Schema) -> str:
    kind = _kind_of_arrays(schema)
    return f"a Dataset's {kind}" if schema.from_dataset else kind  # those are neither scaled nor transposed


def _kind_of_arrays(schema: Schema) -> str:
    if schema.inputs:
        return " and ".join(sorted(f"{each.name} {tuple(each.shape)}" for each in schema.inputs))
    if schema.sound:
        return f"clips at a sample_rate of {schema.sound.sample_rate}"
    if schema.columns:
        return "windows of a table" if len(schema.input_shape) > 1 else "rows of a table"
    return "text" if schema.characters is not None else "images" if schema.holds_images else "arrays of numbers"


def _kind_of_targets(schema: Schema) -> str:
    if schema.anomalies:
        return "its own examples"
    if schema.varying_targets:
        return VARYING
    if schema.horizon and not schema.targets:  # the weights belong to that column's past
        return printable(f"later values of {(schema.label or '').casefold()!r}")
    named = sorted(f"{each.name!r} ({_kind_of_target(each)})" for each in schema.targets)
    return " and ".join(named) or _kind_of_target(schema)


def _kind_of_target(target: TargetSchema) -> str:
    if not target.classes:
        return "quantities"
    return "named classes" if isinstance(target.classes[0], str) else "numbered classes"
