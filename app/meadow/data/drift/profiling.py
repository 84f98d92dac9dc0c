"""Measures a device's profile in chunks, once for each version of its data."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from meadow.data.arrays import Array, chunks, is_images, mapped
from meadow.data.dataset import Column, Dataset, Part
from meadow.data.drift.autocorrelation import BlockMeans, Repeats
from meadow.data.labels import as_labels, count_in, label_indices, target_chunks, target_names
from meadow.data.profile import BUCKETS, FEWEST, Numbers, Profile, Variable
from meadow.data.row_hashes import row_hashes
from meadow.data.spreads import UNBOUNDED, column_spreads
from meadow.data.targets import label_name
from meadow.files import replacing

# An array's last axis is taken for columns if its examples are as small as a row, or a short window, of readings.
MOST_COLUMNS, MOST_VALUES = 100, 4096
WORTH_CACHING = 2000  # examples. A simulation has thousands of smaller shares, and each write waits for the disk
LARGEST = float(np.finfo(np.float32).max)

Pieces = Callable[[], Iterable[Array]]


def profile_of(dataset: Dataset, target: str) -> Profile:
    """Return the profile of the training examples, or of the test examples on a device that only evaluates."""
    part = dataset.parts["train" if len(dataset.parts["train"].rows) else "test"]
    hashes = row_hashes(part, dataset.layout)[part.rows]
    cached = dataset.folder / f"profile-{target}-{hashes.sum():x}.json"
    with suppress(OSError, ValueError):
        return Profile.model_validate_json(cached.read_bytes())
    variables = variables_of(dataset, part, target) if len(part.rows) >= FEWEST else []
    buckets = np.bincount((hashes % BUCKETS).astype(int), minlength=BUCKETS).tolist()
    profile = Profile(examples=len(part.rows), buckets=buckets, variables=variables)
    if profile.examples >= WORTH_CACHING:
        with suppress(OSError), replacing(cached, f".{secrets.token_hex(4)}-") as draft:
            draft.write_text(profile.model_dump_json())
    return profile


def variables_of(dataset: Dataset, part: Part, target: str) -> list[Variable]:
    inputs, targets = _inputs(dataset, part), list(_targets(dataset, part, target))
    if inputs and not target_names(dataset) and (rows := _largest_if_sorted(part, targets)) is not None:
        # Examples that are sorted by class look like a slow log. Within one class, they show whether they are.
        for variable, within in zip(inputs, _inputs(dataset, replace(part, rows=rows)), strict=True):
            variable.memory, variable.missing_memory = within.memory, within.missing_memory
        targets[0].memory = min(targets[0].memory, max(each.memory for each in inputs))
    return [*inputs, *targets]


def _largest_if_sorted(part: Part, targets: list[Variable]) -> Array | None:
    """Return the rows of the largest class, if there are several classes and each lies in one piece."""
    if not targets or len(known := [label for label, _ in targets[0].counts or ()]) < 2:
        return None
    pieces = np.split(part.rows, np.flatnonzero(np.diff(label_indices(part, known)))[: len(known)] + 1)
    largest = max(pieces, key=len)
    return largest if len(pieces) <= len(known) and len(largest) >= FEWEST else None


def _inputs(dataset: Dataset, part: Part) -> list[Variable]:
    layout, x = dataset.layout, mapped(part.x)
    # A forecast's own row holds its target, and its window ends earlier. A share stores whole windows.
    rows = part.rows - layout.horizon if layout.horizon and layout.window else part.rows
    columns = layout.columns or ([] if layout.sound or layout.sixteen_bit else _columns_of(x))
    if not columns:
        return []

    def pieces() -> Iterator[Array]:
        return (chunk.reshape(len(chunk), -1, len(columns))[:, -1] for chunk in chunks(part.x, rows))

    names, bounds = [each.name for each in columns], [layout.bounds.get(each.name, UNBOUNDED) for each in columns]
    variables = _of_numbers(names, pieces, bounds, len(rows))
    counters = {place: Repeats() for place, column in enumerate(columns) if column.categories is not None}
    for piece in pieces() if counters else ():
        for place, counter in counters.items():
            counter.add(piece[~np.isnan(piece[:, place]), place].astype(int))
    for place, counter in counters.items():
        categories, variable = columns[place].categories or [], variables[place]
        variable.numbers, variable.memory = None, counter.memory()
        variable.counts = [(categories[index], count) for index, count in sorted(counter.counts.items())]
    return variables


def _columns_of(x: Array) -> list[Column]:
    width = x.shape[-1] if x.ndim > 1 else 1
    is_small = x.ndim <= 3 and x[:1].size <= MOST_VALUES and width <= MOST_COLUMNS
    has_columns = is_small and x.dtype.kind in "biuf" and not is_images(x)
    return [Column(name=f"x[{place}]") for place in range(width if has_columns else 0)]


def _targets(dataset: Dataset, part: Part, target: str) -> Iterator[Variable]:
    if target == "anomalies" or dataset.layout.horizon:  # what is reconstructed or forecast is an input too
        return
    for field in target_names(dataset) or [None]:
        name, pieces = field or label_name(dataset.overview) or "y", partial(target_chunks, [part], field)
        y = mapped(part.y)[field] if field else mapped(part.y)
        variable = Variable(name=name, role="target")
        if y.dtype.kind in "biuf" and y.size == len(y):
            (variable,) = _of_numbers([name], pieces, [UNBOUNDED], len(part.rows))
        variable.role, variable.counts = "target", count_in(pieces(), target)[1]
        if variable.counts:
            counter = Repeats()
            for piece in pieces():
                counter.add(np.asarray(as_labels(piece, target)[1]))
            # Only a table's order is that of time. Files are read class by class, and arrays are often sorted.
            variable.memory = max(variable.memory, counter.memory()) if dataset.layout.columns else 1
        if variable.numbers or variable.counts:
            yield variable


def _of_numbers(names: list[str], pieces: Pieces, bounds: list[tuple[float, float]], rows: int) -> list[Variable]:
    low, high = np.clip(bounds, -LARGEST, LARGEST).T
    spreads = column_spreads(pieces(), list(zip(low, high, strict=True)))
    means, deviations = np.array([(each.mean, each.variance**0.5 or 1) for _, each in spreads]).T
    values, gaps, fourth_powers = BlockMeans(rows, len(names)), BlockMeans(rows, len(names)), np.zeros(len(names))
    for piece in pieces():
        numbers = piece.reshape(len(piece), len(names)).astype(np.float64)
        is_counted = (numbers >= low) & (numbers <= high)
        standard = np.where(is_counted, (numbers - means) / deviations, 0)
        fourth_powers += np.square(np.square(standard)).sum(axis=0)
        values.add(standard)
        gaps.add(1.0 - is_counted)
    memories = zip(values.memories(), gaps.memories(), strict=True)
    variables = []
    for name, (count, spread), power, (memory, of_gaps) in zip(names, spreads, fourth_powers, memories, strict=True):
        figures = (
            {"mean": spread.mean, "variance": spread.variance, "kurtosis": round(power / count, 2)} if count else {}
        )
        found = Numbers(count=count, **figures if count >= FEWEST else {"mean": 0, "variance": 0})
        variables.append(Variable(name=name, role="input", numbers=found, memory=memory, missing_memory=of_gaps))
    return variables
