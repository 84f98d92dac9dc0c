"""Goes over a stored table column by column: notes its range, names wild values, and carries readings forward."""

from collections.abc import Callable

import numpy as np

from meadow.data.arrays import Array
from meadow.data.decoding import Decoding
from meadow.data.overview import ColumnUse
from meadow.data.readers.header import key_of
from meadow.data.readers.outliers import tame_bounds
from meadow.data.readers.series import carried_forward, rows_to_carry

PlaceOf = Callable[[int], str]  # a row's file and line


def mend_columns(decoding: Decoding, part: str, series: Array, place_of: PlaceOf) -> tuple[Array, Array]:
    """Return which rows had a gap, and which still have."""
    layout, uses = decoding.layout, {key_of(use.name): use for use in decoding.overview.columns}
    had_gaps, has_gaps = np.zeros((2, len(series)), bool)
    x = np.load(decoding.out / f"x{part}.npy", mmap_mode="r+")
    for place, column in enumerate(layout.columns):
        if column.categories is not None:
            continue
        decoding.on_progress(1)
        values = np.array(x[:, place])
        if (use := uses.get(key_of(column.name))) and (wild := _look_over(decoding, use, values, place_of)):
            layout.bounds.setdefault(column.name, wild[0])
            outcome = "They are clipped, and do not set its scale"
            decoding.note(f"Warning: the column {column.name!r} has {wild[1]}. {outcome}")
        if decoding.reading.missing == "fill":
            column.carry = max(column.carry, rows_to_carry(values, series, bool(layout.window)))
        if (gaps := np.isnan(values)).any():
            x[:, place] = values = carried_forward(values, series, column.carry)
            had_gaps |= gaps
            has_gaps |= np.isnan(values)
    x.flush()
    return had_gaps, has_gaps


def look_over_labels(decoding: Decoding, labels: Array, place_of: PlaceOf) -> None:
    for use in decoding.overview.columns:
        if use.role == "label" and (wild := _look_over(decoding, use, labels, place_of)):
            decoding.note(f"Warning: the label {use.name!r} has {wild[1]}. Check them, since they will rule the loss")


def _look_over(
    decoding: Decoding, use: ColumnUse, values: Array, place_of: PlaceOf
) -> tuple[tuple[float, float], str] | None:
    """Note the column's range. If it has wild values, return the bounds of the others, and words for the wild ones."""
    if np.isnan(values).all():
        return None
    ends = [float(np.nanmin(values)), float(np.nanmax(values)), *(use.range or ())]
    use.range = min(ends), max(ends)
    if decoding.reading.is_0_2 or not (bounds := tame_bounds(values)):
        return None
    wild = np.flatnonzero((values < bounds[0]) | (values > bounds[1]))
    return bounds, f"{len(wild):,} wild value(s), first at {place_of(int(wild[0]))}"
