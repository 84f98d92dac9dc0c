"""A private device's description. It comes from the config, the data's form and held-out examples alone."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from meadow.data.arrays import Array, chunks, mapped
from meadow.data.dataset import Column, Dataset, Findings, Part
from meadow.data.description import DescribedColumn, Description, describe_content
from meadow.data.from_dataset import varies
from meadow.data.options import Declarations
from meadow.data.overview import ColumnUse, Overview
from meadow.data.private.errors import PublicError
from meadow.data.private.profile import digest_and_profile
from meadow.data.private.targets import RARE, declared_spread, restrict_target
from meadow.data.readers.cells import category
from meadow.data.readers.outliers import outlier_bounds
from meadow.data.row_keys import reader_keys
from meadow.data.schema import Schema
from meadow.data.target_description import AnomalyLabels, count_anomalies
from meadow.data.targets import label_name
from meadow.text import printable

FEW_DIFFERENT = 30


def describe_held_out(dataset: Dataset, target: str, declared: Declarations, evaluates: bool = True) -> Description:
    """Return the description, with `train` as 0. Unless the device `evaluates`, it has only what the schema needs."""
    test, held = dataset.parts["test"], _held_out_only(dataset, target)
    found, label = describe_content(held, target), label_name(held.overview) or ""
    _require_declared_to_exist(found, label, declared, target)
    notes = [note for place, each in enumerate(found.columns) for note in _restrict_column(each, place, held, declared)]
    for each in found.targets:
        notes += restrict_target(each, held, each.name, each.name, declared, target)
    if not (found.targets or found.anomalies or varies(found.from_dataset)):
        notes += restrict_target(found, held, None, label, declared, target)
    _restrict_inputs(found, held)
    can_be_scored = not any(each.labels == [] for each in (found, *found.targets))
    found.train, found.test, found.overview = 0, len(test.rows) * (evaluates and can_be_scored), held.overview
    if found.anomalies:
        nothing = AnomalyLabels(unlabelled=0, normal=0, anomalous=0)
        found.anomalies = {"train": nothing, "test": count_anomalies(test) if evaluates else nothing}
    if evaluates:
        found.digest, found.profile = digest_and_profile(held, test, target, declared)
        notes += _few_different(dataset)
    found.findings = Findings(notes=[printable(each) for each in dict.fromkeys(notes) if evaluates])
    return found


def form_misfit(dataset: Dataset, schema: Schema, target: str, declared: Declarations) -> str | None:
    """Return why the model cannot take the data. A class, category or character that the schema lacks is no reason."""
    return schema.misfit_but_for_names(describe_held_out(dataset, target, declared, evaluates=False))


def _held_out_only(dataset: Dataset, target: str) -> Dataset:
    """Return a data set whose training part is the held-out one, without what reading learnt from other examples."""
    test, layout = dataset.parts["test"], dataset.layout
    if target == "anomalies" and (is_normal := mapped(test.y)[test.rows].reshape(-1) != 1).any():
        test = replace(test, rows=test.rows[is_normal])  # faults must not set the scale
    columns = [Column(name=each.name, categories=each.categories) for each in layout.columns]
    label = [ColumnUse(name=each.name, role="label") for each in dataset.overview.columns if each.role == "label"]
    layout = layout.model_copy(update={"columns": columns, "bounds": {}})
    parts = {"train": test, "test": replace(test, rows=test.rows[:0])}
    held = Dataset(dataset.folder, parts, layout, overview=Overview(columns=label))
    for place, column in enumerate(columns):
        if column.categories is None and (bounds := outlier_bounds(_values(held, place))):
            layout.bounds[column.name] = bounds
    return held


def _values(held: Dataset, place: int) -> Array:
    """Return a column's value in each example. A window counts with its last row."""
    part, layout = held.parts["train"], held.layout
    x, rows = mapped(part.x), part.rows - layout.horizon if layout.horizon and layout.window else part.rows
    return np.array((x if x.ndim == 2 else x[:, -1])[rows, place])


def _require_declared_to_exist(found: Description, label: str, declared: Declarations, target: str) -> None:
    """A misspelt name would leave its column to be described after all."""
    targets = {name.casefold() for name in [each.name for each in found.targets] or [label]}
    inputs = {column.name.casefold() for column in found.columns}
    for name, column in (declared.columns or {}).items():
        if name.casefold() not in (inputs if column.categories or target == "anomalies" else inputs | targets):
            hint = "Check its spelling. Declare a label's classes in privacy.classes."
            raise PublicError(printable(f"privacy.columns declares {name!r}, which is no input of its data"), hint)
    if isinstance(declared.classes, list) and (found.targets or varies(found.from_dataset)):
        hint = "Give them by the target's name, such as {state: [ok, worn]}, or leave them out."
        raise PublicError("privacy.classes is one list, and its examples do not have one target", hint)
    for name in declared.classes if isinstance(declared.classes, dict) else ():
        if name.casefold() not in targets:
            problem = printable(f"privacy.classes declares {name!r}, which is no target of its data")
            raise PublicError(problem, "Check its spelling. For one target, give a plain list.")


def _restrict_column(column: DescribedColumn, place: int, held: Dataset, declared: Declarations) -> Iterator[str]:
    own, name = declared.column(column.name), column.name
    if own and (own.categories is None) != (column.categories is None):
        hint = "Declare it as what it is. If the data is a share, make it again with these settings."
        raise PublicError(printable(f"privacy.columns and its data differ on whether {name!r} holds numbers"), hint)
    if column.categories is None:
        if own:
            spread = declared_spread(own)
            column.mean, column.variance, column.count, column.has_outliers = spread.mean, spread.variance, 1, False
        return
    counts = Counter(column.categories[int(code)] for code in _values(held, place))
    if own:
        column.categories = sorted({category(str(each)) for each in own.categories or ()})
        missed = counts.total() - sum(counts[each] for each in column.categories)
        if missed == counts.total() > RARE:
            problem = f"none of its held-out examples has a category of {name!r} that privacy.columns declares"
            raise PublicError(printable(problem), "Write the categories as the data has them.")
        if missed:
            yield f"Warning: in {missed:,} held-out example(s), {name!r} has a category that privacy.columns lacks"
        return
    column.categories = sorted(each for each, count in counts.items() if count > RARE)
    if rare := len(counts) - len(column.categories):
        yield (
            f"Warning: {rare:,} value(s) of {name!r} are withheld, since they occur in {RARE} held-out examples or "
            "fewer. To use them, declare the column's categories in privacy.columns"
        )


def _restrict_inputs(found: Description, held: Dataset) -> None:
    if found.sound:  # the files' own rates are of all examples
        found.sound = found.sound.model_copy(update={"recorded_rate": found.sound.sample_rate})
    if found.characters is not None:
        found.characters = _common_characters(held.parts["train"])
    if found.from_dataset:
        common = {label for label, count in found.labels or () if count > RARE}
        names = [pair for pair in found.from_dataset.class_names if pair[0] in common]
        found.from_dataset = found.from_dataset.model_copy(update={"class_names": names})


def _common_characters(part: Part) -> str:
    counts = Counter(each for texts in chunks(part.x, part.rows) for text in texts.tolist() for each in set(text))
    return "".join(sorted(each for each, count in counts.items() if count > RARE and each != "\0"))


def _few_different(dataset: Dataset) -> Iterator[str]:
    train, test = dataset.parts["train"], dataset.parts["test"]
    is_split_here = train.x == test.x and len(test.rows) >= 2 * FEW_DIFFERENT
    if is_split_here and (count := len(np.unique(reader_keys(test)[test.rows]))) < FEW_DIFFERENT:
        yield (
            f"Warning: the held-out examples have only {count} different inputs. Under privacy, equal inputs go to "
            "one side, so these are never trained on. Give the data a test part of its own"
        )
