"""Checks that private devices have said enough to make a schema, and tells the user what they may have missed."""

from collections.abc import Iterable, Iterator, Mapping

from meadow.data.description import Description
from meadow.data.options import PRIVATE_SPLIT, Declarations
from meadow.data.schema import Schema
from meadow.data.target_schema import TargetSchema
from meadow.errors import InputError
from meadow.settings import Training
from meadow.text import printable

ONLY_COMMON = "Under privacy, a device names only what occurs in 3 of its held-out examples or more."
PLAIN_START = (
    "Warning: the starting weights were trained without privacy, and this run's epsilon does not cover that training. "
    "They may also have trained on this run's held-out examples"
)


def require_enough_said(descriptions: Mapping[str, Description], settings: Training, is_new: bool) -> None:
    """Raise InputError if what the devices withhold leaves the model without classes, categories or a scale."""
    everyone = list(descriptions.values())
    first = everyone[0]
    names: list[str | None] = [each.name for each in first.targets]
    for name in names or [None] if is_new and not first.anomalies else ():
        found = [target for data in everyone for target in data.targets if target.name == name] or everyone
        labels = {label for each in found for label, _ in each.labels or ()}
        if all(each.labels is not None for each in found) and len(labels) < 2 - (settings.target == "labels"):
            problem = f"the held-out examples show {len(labels)} class(es){f' of {name!r}' * bool(name)}"
            raise InputError(printable(problem), f"{ONLY_COMMON} Declare privacy.classes, or set training.target.")
    columns = [column for each in everyone for column in each.columns]
    known = {column.name.casefold() for column in columns if column.categories or column.count}
    for column in (column for column in columns if column.name.casefold() not in known):
        hint = f"{ONLY_COMMON} Declare the column in privacy.columns, or list it in training.ignore."
        raise InputError(printable(f"the held-out examples show nothing of the column {column.name!r}"), hint)
    if first.characters is not None and not any(each.characters for each in everyone):
        raise InputError("the held-out texts show no characters", f"{ONLY_COMMON} Add data, or raise training.holdout.")


def counted_by_held_out(descriptions: Iterable[Description]) -> list[Description]:
    """Return descriptions in which the held-out examples' classes stand for the training examples'."""
    return [each.model_copy(update={"train_labels": each.labels}) for each in descriptions]


def privacy_notices(
    schema: Schema, descriptions: Mapping[str, Description], settings: Training, earlier: Schema | None
) -> Iterator[str]:
    assert settings.privacy
    declared = Declarations.of(settings.privacy)
    targets: list[tuple[str | None, TargetSchema]] = [(each.name, each) for each in schema.targets]
    for name, target in targets or [(None, schema)]:
        if target.classes and not declared.classes_of(name or schema.label or ""):
            found = [each for data in descriptions.values() for each in data.targets if each.name == name]
            count = sum(n for each in found or descriptions.values() for _, n in each.labels or ())
            yield printable(
                f"Warning: the {len(target.classes):,} classes{f' of {name!r}' * bool(name)} were found in {count:,} "
                "held-out examples. A rare class may be missing, and is then neither learnt nor scored. "
                "To be sure, declare privacy.classes"
            )
    # The split is that of the first run in a chain of --from, and the reading is that of the last.
    if earlier and not ("private" in earlier.reading and earlier.split and earlier.split.name.endswith(PRIVATE_SPLIT)):
        yield PLAIN_START
    if not settings.evaluate_fraction:
        yield "Devices say nothing of drift or of new data, since this private run does not evaluate"
    if schema.anomalies:
        yield (
            "Under privacy, held-out examples that are not labelled as anomalies set the threshold. The false alarms "
            "are counted on those same examples, and may be more frequent on new data"
        )
