"""Merges the devices' table columns: matched by name, with all their categories and one common scale."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from meadow.data.dataset import Column
from meadow.data.description import DescribedColumn, Description
from meadow.data.spreads import Spread
from meadow.errors import InputError

NO_SPREAD = 1e-6  # relative to the mean: float32 holds no finer difference
CONSTANT = 1e-9  # relative to the mean: a smaller spread comes from rounding
CLIPPED_AT = 10  # standard deviations
CONSTANT_STEP = 0.01  # under anomalies, the deviation of a constant column, relative to its value


class SchemaColumn(Column):
    """A column as the model takes it. A number is scaled to (value - mean) / deviation."""

    mean: float = 0
    deviation: float = 1
    fill: float | None = None  # replaces a missing value
    clip: tuple[float, float] | None = None  # the limits of a column that has outliers

    def features(self) -> list[str]:
        return [self.name] if self.categories is None else [f"{self.name}={each}" for each in self.categories]


def merge_columns(descriptions: Mapping[str, Description], scale: bool, fills: bool = False) -> list[SchemaColumn]:
    """Return the fleet's columns, in the first device's order. Raise InputError if the devices' columns differ.

    If missing values are filled (`fills`), a column of numbers may be empty on some devices.
    """
    tables = {name: _by_key(description.columns) for name, description in descriptions.items()}
    firsts: dict[str, tuple[str, DescribedColumn]] = {}
    for name, table in tables.items():
        firsts |= {key: (name, column) for key, column in table.items() if key not in firsts}
    for name, table in tables.items():
        empty = {each.casefold() for each in descriptions[name].empty_columns if fills}
        for key, (first_name, column) in firsts.items():
            if key not in table and (key not in empty or column.categories is not None):
                hint = "Name the columns to use in training.inputs, or those to leave out in training.ignore."
                raise InputError(f"the column {column.name!r} is an input on {first_name}, but not on {name}", hint)
            if key in table and _holds(table[key]) != _holds(column):
                problem = f"holds {_holds(table[key])} on {name}, but {_holds(column)} on {first_name}"
                hint = "Mend its values, or list it in training.categorical."
                raise InputError(f"the column {column.name!r} {problem}", hint)
    described = [
        [(descriptions[name].train, table[key]) for name, table in tables.items() if key in table] for key in firsts
    ]
    columns, first = [_merged(each, scale, fills) for each in described], next(iter(descriptions.values()))
    if first.anomalies:
        values = math.prod(first.input_shape[:-1]) * sum(len(column.features()) for column in columns)
        for merged, each in zip(columns, described, strict=True):
            if merged.categories is None:
                _let_faults_show(merged, each, scale, values)
    return columns


def _merged(described: Sequence[tuple[int, DescribedColumn]], scale: bool, fills: bool) -> SchemaColumn:
    columns = [column for _, column in described]
    merged = SchemaColumn(name=columns[0].name, carry=max(column.carry for column in columns))
    if columns[0].categories is not None:
        merged.categories = sorted({each for column in columns for each in column.categories or ()})
        return merged
    mean, deviation = pooled(_counted(described))
    if scale:
        merged.mean, merged.deviation = mean, deviation
    if fills:
        merged.fill = mean
    if any(column.has_outliers for column in columns):
        merged.clip = mean - CLIPPED_AT * deviation, mean + CLIPPED_AT * deviation
    return merged


def _let_faults_show(
    column: SchemaColumn, described: Sequence[tuple[int, DescribedColumn]], scale: bool, values: int
) -> None:
    """Set a column's scale and limits so that one faulty reading gives its example a high, finite score.

    The score is a mean over the example's `values`, so a reading at the limit adds CLIPPED_AT squared to it.
    """
    mean, deviation = pooled(_counted(described))
    if is_constant := _moments(_counted(described))[1] <= CONSTANT * abs(mean):
        deviation = CONSTANT_STEP * (abs(mean) or 1)  # a deviation of 1 would make the score depend on the unit
        column.deviation = deviation if scale else 1
    if column.clip or is_constant:
        reach = CLIPPED_AT * math.sqrt(values) * max(deviation, column.deviation)
        column.clip = mean - reach, mean + reach


def _counted(described: Sequence[tuple[int, DescribedColumn]]) -> list[tuple[int, Spread]]:
    return [(train if each.count is None else each.count, each) for train, each in described]


def column_misfit(
    theirs: Sequence[DescribedColumn], ours: Sequence[SchemaColumn], empty: Sequence[str] = ()
) -> str | None:
    """Return why a device's columns (`theirs`) do not fit the schema's (`ours`), or None if they do."""
    table, empty_keys = _by_key(theirs), {name.casefold() for name in empty}
    for column in ours:
        if (their := table.get(column.name.casefold())) is None:
            if column.fill is not None and column.name.casefold() in empty_keys:
                continue
            return f"it has no column {column.name!r}"
        if _holds(their) != _holds(column):
            return f"its column {column.name!r} holds {_holds(their)}, but the run's holds {_holds(column)}"
        if new := set(their.categories or ()) - set(column.categories or ()):
            return (
                f"its column {column.name!r} has values that the run has not: {', '.join(map(repr, sorted(new)[:5]))}"
            )
    return None


def pooled(spreads: Sequence[tuple[int, Spread]]) -> tuple[float, float]:
    """Return the mean and standard deviation of all examples together, from each device's count and spread."""
    mean, deviation = _moments(spreads)
    if deviation <= CONSTANT * abs(mean):
        return mean, 1.0
    if deviation < 1e-3 * abs(mean):  # such as a clock. A saved model subtracts a float32, so training must too
        mean = float(np.float32(mean))
    return mean, max(deviation, NO_SPREAD * abs(mean))


def _moments(spreads: Sequence[tuple[int, Spread]]) -> tuple[float, float]:
    total = max(sum(count for count, _ in spreads), 1)
    mean = math.fsum(count * each.mean for count, each in spreads) / total
    return mean, math.sqrt(math.fsum(n * (each.variance + (each.mean - mean) ** 2) for n, each in spreads) / total)


def _by_key(columns: Sequence[DescribedColumn]) -> dict[str, DescribedColumn]:
    return {column.name.casefold(): column for column in columns}


def _holds(column: Column) -> str:
    return "numbers" if column.categories is None else "categories"
