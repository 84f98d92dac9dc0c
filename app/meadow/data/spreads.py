"""Measures means and variances in chunks, so that the data need not fit in memory."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from meadow.data.arrays import Array

UNBOUNDED = (-np.inf, np.inf)

Finite = Annotated[float, Field(allow_inf_nan=False)]


class Spread(BaseModel):
    mean: Finite = 0
    variance: Annotated[Finite, Field(ge=0)] = 0


def column_spreads(pieces: Iterable[Array], bounds: Sequence[tuple[float, float]]) -> list[tuple[int, Spread]]:
    """Return each column's count and spread, without its missing values and those beyond its bounds."""
    low, high = np.array(bounds).T
    counts, means, squares = np.zeros((3, len(bounds)))
    for chunk in pieces:
        values = chunk.reshape(len(chunk), -1, len(bounds))[:, -1].astype(np.float64)  # a window's last row
        counted = (values >= low) & (values <= high)
        count = counted.sum(axis=0)
        mean = values.sum(axis=0, where=counted) / np.maximum(count, 1)
        share = count / np.maximum(counts + count, 1)
        squares += np.square(values - mean).sum(axis=0, where=counted) + np.square(mean - means) * counts * share
        counts, means = counts + count, means + (mean - means) * share
    return [
        (int(count), Spread(mean=mean, variance=square / max(count, 1)))
        for count, mean, square in zip(counts, means, squares, strict=True)
    ]


def pixel_spread(pieces: Iterable[Array]) -> Spread:
    """Return the spread of all pixels of 16-bit images."""
    counts = np.zeros(2**16)
    for chunk in pieces:
        counts += np.bincount(chunk.ravel(), minlength=len(counts))
    shares, values = counts / max(counts.sum(), 1), np.arange(len(counts))
    return Spread(mean=(mean := shares @ values), variance=shares @ np.square(values - mean))
