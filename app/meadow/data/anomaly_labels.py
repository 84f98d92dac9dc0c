"""Brings the labels of `target: anomalies` to one form: 1 for an anomaly, 0 for normal, and -1 for no label."""

from pathlib import Path

import numpy as np

from meadow.data.arrays import Array, chunks, mapped
from meadow.data.dataset import Part
from meadow.data.decoding import Decoding
from meadow.errors import InputError

NO_LABEL = -1
HINT = "Under target: anomalies, give 1 for an anomaly and 0 for a normal example, or give no labels."


def settle_labels(folder: Path, source: str) -> None:
    """Check or make a y for each x in `folder`. Readers leave out a y that the data lacks, or give NaN."""
    labels = {}
    for x in sorted(folder.glob("x*.npy")):
        y = x.with_name(f"y{x.name[1:]}")
        try:
            labels[y] = _given_labels(x, y, source)
        except (ValueError, EOFError, TypeError):
            return  # an array is damaged or holds objects, which `check_arrays` explains
    if {value for value in (NO_LABEL, 0, 1) for each in labels.values() if value in each} == {NO_LABEL, 1}:
        problem = "the labels are -1 and 1, and either could mean an anomaly"
        raise InputError(f"{source}: {problem}", f"{HINT} For scikit-learn's convention, use y == -1.")
    for file, values in labels.items():
        np.save(file, np.nan_to_num(values, nan=NO_LABEL))


def note_anomalies_in_training(train: Part, decoding: Decoding) -> None:
    if count := int(np.count_nonzero(mapped(train.y)[train.rows] == 1)):
        decoding.note(
            f"Warning: {count:,} of the {len(train.rows):,} training examples are labelled anomalies, so the model "
            "learns them as normal. Put normal data in train/, and the labelled data in test/"
        )


def _given_labels(x: Path, y: Path, source: str) -> Array:
    count = len(mapped(x))
    if not y.exists() or _is_a_copy(y, x):
        return np.full(count, np.nan, np.float32)
    given = mapped(y)
    if given.ndim == 0 or given.size != len(given):
        raise InputError(f"{source}: an example's label in {y.stem} has the shape {given.shape[1:]}", HINT)
    if given.dtype.kind not in "biuf" or not (np.isin(given, (NO_LABEL, 0, 1)) | np.isnan(given)).all():
        raise InputError(f"{source}: {y.stem} holds labels other than 0 and 1", HINT)
    return np.array(given, np.float32).reshape(-1)


def _is_a_copy(y: Path, x: Path) -> bool:
    """Whether the targets are the inputs, as in a loader that was written for an autoencoder."""
    if (mapped(y).shape, mapped(y).dtype) != (mapped(x).shape, mapped(x).dtype):
        return False
    return all(np.array_equal(*pair) for pair in zip(chunks(y), chunks(x), strict=True))
