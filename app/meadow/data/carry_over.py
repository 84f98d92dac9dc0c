"""Builds the schema of a run started with `--from`, so that the earlier run's weights keep their meaning."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from meadow.data.columns import SchemaColumn
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.text import list_names, printable

START_ANEW = "Or train a new model, without --from."

Item = TypeVar("Item")


def carry_over(earlier: Schema, new: Schema) -> Schema:
    """Keep the earlier classes, columns, categories and scaling in their places, and append what is new."""
    for what, kind in (("inputs", _kind_of_inputs), ("targets", _kind_of_targets)):
        if kind(earlier) != kind(new):
            problem = f"the earlier model's {what} are {kind(earlier)}, but this data's are {kind(new)}"
            raise InputError(problem, f"Use the earlier run's data settings. {START_ANEW}")
    images = ("eight_bit_images", "sixteen_bit_images", "divide_by", "scaled_by_model", "pixel_scale")
    kept = (*images, "target_mean", "target_deviation", "split")
    schema = new.model_copy(update={key: getattr(earlier, key) for key in kept}, deep=True)
    if earlier.inputs:
        schema.inputs, schema.input_shape = earlier.inputs, earlier.input_shape
    if earlier.classes:
        schema.classes = _appended(earlier.classes, new.classes)  # type: ignore[assignment]
        schema.output_shape = [len(schema.classes)]
    # The values decide the loss, which must stay the same.
    schema.target_values = sorted({*earlier.target_values, *new.target_values}) if earlier.target_values else []
    if earlier.columns:
        schema.columns = _columns(earlier.columns, new.columns)
        schema.features = [feature for column in schema.columns for feature in column.features()]
        schema.input_shape[-1] = len(schema.features)
    if earlier.characters is not None:
        schema.characters = "".join(_appended(earlier.characters, new.characters or ""))
        schema.input_shape = max(earlier.input_shape, new.input_shape)
    return schema


def changes(earlier: Schema, new: Schema) -> Iterator[str]:
    """Yield a notice for each difference between the earlier model's schema and the new data's."""
    if earlier.label and new.label and earlier.label.casefold() != new.label.casefold():
        problem = f"the earlier model predicts {earlier.label!r}, and its outputs keep that meaning and scale"
        yield printable(f"Warning: {problem}. If {new.label!r} is something else, train without --from")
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
    if schema.inputs:
        return " and ".join(sorted(f"{each.name} {tuple(each.shape)}" for each in schema.inputs))
    if schema.columns:
        return "windows of a table" if len(schema.input_shape) > 1 else "rows of a table"
    return "text" if schema.characters is not None else "images" if schema.holds_images else "arrays of numbers"


def _kind_of_targets(schema: Schema) -> str:
    if not schema.classes:
        return "quantities"
    return "named classes" if isinstance(schema.classes[0], str) else "numbered classes"
