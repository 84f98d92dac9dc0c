"""Checks that the training part of a search for anomalies is normal, since the model learns all of it as normal."""

from dataclasses import replace

import numpy as np

from meadow.data.arrays import Array, mapped
from meadow.data.dataset import Column, Part
from meadow.data.decoding import Decoding
from meadow.data.readers.anomaly_labels import answer
from meadow.data.readers.outliers import RARE, outlier_bounds
from meadow.data.series_split import covered


def normal_part(decoding: Decoding, train: Part) -> Part:
    """Return the training part without its examples that have wild values, and warn of what else may spoil it.

    Other jobs clip such values. Here that would lower the very scores that should be highest.
    """
    is_table = decoding.layout.columns and decoding.keys  # a share of a table has no keys, and has been checked
    return replace(train, rows=_checked_rows(decoding, train)) if is_table and len(train.rows) else train


def _checked_rows(decoding: Decoding, train: Part) -> Array:
    rows, window = train.rows, decoding.layout.window or 1
    is_trained = covered(rows, window, len(mapped(train.x)))
    for place, column in enumerate(decoding.layout.columns):
        decoding.on_progress(1)
        values = np.array(mapped(train.x)[:, place])
        if _is_constant_flag(column, values, values[is_trained]):
            decoding.note(
                f"Warning: the input {column.name!r} is a flag that never changes in the training data, so any change "
                "adds to the score. If it marks events or faults, it gives the answer away: list it in training.ignore"
            )
        if column.categories is not None or not (bounds := outlier_bounds(values[is_trained])):
            continue
        is_wild = ((values < bounds[0]) | (values > bounds[1])) & is_trained
        before = np.concatenate([[0], np.cumsum(is_wild)])
        clean = rows[before[rows + 1] == before[rows + 1 - window]]
        found = f"Warning: the column {column.name!r} has {before[-1]:,} wild value(s) in the training data"
        if before[-1] > max(1, RARE * is_trained.sum()) or 2 * len(clean) < len(train.rows):
            outcome = "So many are learnt as normal, and set its scale. If they are failed readings, empty those cells"
            decoding.note(f"{found}. {outcome}")
        elif len(clean) < len(rows):
            decoding.note(f"{found}. Their {len(rows) - len(clean):,} example(s) are not trained on")
            rows = clean
    return rows


def _is_constant_flag(column: Column, values: Array, trained: Array) -> bool:
    if len(np.unique(trained[~np.isnan(trained)])) != 1:
        return False
    if column.categories is not None:
        return all(answer(each) is not None for each in column.categories if each)
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())
