"""Goes through a stored table by column: records its range, reports outliers, and carries readings over gaps."""

from collections.abc import Callable

import numpy as np

from meadow.data.arrays import Array
from meadow.data.decoding import Decoding
from meadow.data.overview import ColumnUse
from meadow.data.readers.header import key_of
from meadow.data.readers.numbers import LARGEST
from meadow.data.readers.outliers import outlier_bounds
from meadow.data.readers.series import carried_forward, rows_to_carry

PlaceOf = Callable[[int], str]  # a row's file and line


def repair_columns(decoding: Decoding, part: str, series: Array, place_of: PlaceOf) -> tuple[Array, Array]:
    """Bound each numeric column's outliers and fill its short gaps. Return which rows had a gap, and which still do."""
    layout, uses = decoding.layout, {key_of(use.name): use for use in decoding.overview.columns}
    had_gaps, has_gaps = np.zeros((2, len(series)), bool)
    x = np.load(decoding.out / f"x{part}.npy", mmap_mode="r+")
    for place, column in enumerate(layout.columns):
        if column.categories is not None:
            continue
        decoding.on_progress(1)
        values = np.array(x[:, place])
        use = uses.get(key_of(column.name))
        outliers = _find_outliers(decoding, use, values, place_of) if use else None
        if outliers and decoding.reading.target == "anomalies":
            # They may be the faults. The fleet need only know of them, to keep their scores finite.
            layout.bounds[column.name] = -LARGEST, LARGEST
        elif outliers:
            layout.bounds.setdefault(column.name, outliers[0])
            outcome = "They are clipped, and do not set its scale"
            decoding.note(f"Warning: the column {column.name!r} has {outliers[1]}. {outcome}")
        if decoding.reading.missing == "fill":
            column.carry = max(column.carry, rows_to_carry(values, series, bool(layout.window)))
        if (gaps := np.isnan(values)).any():
            x[:, place] = values = carried_forward(values, series, column.carry)
            had_gaps |= gaps
            has_gaps |= np.isnan(values)
    x.flush()
    return had_gaps, has_gaps


def warn_of_label_outliers(decoding: Decoding, key: str, labels: Array, place_of: PlaceOf) -> None:
    for use in decoding.overview.columns:
        if key_of(use.name) == key and (outliers := _find_outliers(decoding, use, labels, place_of)):
            decoding.note(
                f"Warning: the label {use.name!r} has {outliers[1]}. Check them, since they will rule the loss"
            )


def _find_outliers(
    decoding: Decoding, use: ColumnUse, values: Array, place_of: PlaceOf
) -> tuple[tuple[float, float], str] | None:
    """Record the column's range in `use`. If there are outliers, return the normal values' bounds and a description."""
    if np.isnan(values).all():
        return None
    ends = [float(np.nanmin(values)), float(np.nanmax(values)), *(use.range or ())]
    use.range = min(ends), max(ends)
    if decoding.reading.is_0_2 or not (bounds := outlier_bounds(values)):
        return None
    outliers = np.flatnonzero((values < bounds[0]) | (values > bounds[1]))
    return bounds, f"{len(outliers):,} wild value(s), first at {place_of(int(outliers[0]))}"
