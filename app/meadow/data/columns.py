"""A table's columns over the whole fleet: matched by name, with every category and one scale."""

import math
from collections.abc import Mapping, Sequence

from meadow.data.dataset import Column
from meadow.data.description import DescribedColumn, Description, Spread
from meadow.errors import InputError

NO_SPREAD = 1e-6  # of the mean: float32 holds no finer difference


class SchemaColumn(Column):
    """A number reaches the model as (value - mean) / deviation."""

    mean: float = 0
    deviation: float = 1

    def features(self) -> list[str]:
        return [self.name] if self.categories is None else [f"{self.name}={each}" for each in self.categories]


def merge_columns(descriptions: Mapping[str, Description], scale: bool) -> list[SchemaColumn]:
    """In the order of the first device's columns."""
    first_name, first = next(iter(descriptions.items()))
    tables = {name: _by_key(description.columns) for name, description in descriptions.items()}
    for name, table in tables.items():
        for key, column in (table | tables[first_name]).items():
            if key not in table or key not in tables[first_name]:
                has, lacks = (name, first_name) if key in table else (first_name, name)
                hint = "Name the columns to use in training.inputs, or those to leave out in training.ignore."
                raise InputError(f"the column {column.name!r} is an input on {has}, but not on {lacks}", hint)
            if _holds(table[key]) != _holds(column):
                problem = f"holds {_holds(table[key])} on {name}, but {_holds(column)} on {first_name}"
                hint = "Mend its values, or list it in training.categorical."
                raise InputError(f"the column {column.name!r} {problem}", hint)
    merged = []
    for key, column in _by_key(first.columns).items():
        merged.append(result := SchemaColumn(name=column.name))
        if column.categories is not None:
            result.categories = sorted({each for table in tables.values() for each in table[key].categories or ()})
        elif scale:
            result.mean, result.deviation = pooled(
                [(descriptions[name].train, table[key]) for name, table in tables.items()]
            )
    return merged


def column_misfit(theirs: Sequence[DescribedColumn], ours: Sequence[SchemaColumn]) -> str | None:
    table = _by_key(theirs)
    for column in ours:
        if (their := table.get(column.name.casefold())) is None:
            return f"it has no column {column.name!r}"
        if _holds(their) != _holds(column):
            return f"its column {column.name!r} holds {_holds(their)}, but the run's holds {_holds(column)}"
        if new := set(their.categories or ()) - set(column.categories or ()):
            return (
                f"its column {column.name!r} has values that the run has not: {', '.join(map(repr, sorted(new)[:5]))}"
            )
    return None


def pooled(spreads: Sequence[tuple[int, Spread]]) -> tuple[float, float]:
    """The mean and standard deviation of all examples together, from each device's count and spread."""
    total = max(sum(count for count, _ in spreads), 1)
    mean = math.fsum(count * each.mean for count, each in spreads) / total
    deviation = math.sqrt(math.fsum(n * (each.variance + (each.mean - mean) ** 2) for n, each in spreads) / total)
    return mean, deviation if deviation > NO_SPREAD * abs(mean) else 1.0


def _by_key(columns: Sequence[DescribedColumn]) -> dict[str, DescribedColumn]:
    return {column.name.casefold(): column for column in columns}


def _holds(column: Column) -> str:
    return "numbers" if column.categories is None else "categories"
