"""Scores several models on the examples that all of them held out, on the machine that has the data."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from meadow.data.arrays import Array
from meadow.data.description import describe
from meadow.data.held_out import HeldOut
from meadow.data.options import Reading
from meadow.data.preparation import Preparation
from meadow.data.prepare import UserLoader, prepare
from meadow.data.private.description import describe_held_out
from meadow.data.readers.images import ShapeNeeded
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.protocol.requests import DataOptions
from meadow.trainer.wire import Packet

LIKE_ITS_RUN = "Score a model on data like that of its run."

Measuring = Callable[[dict[str, str]], Packet]  # asks the trainer to measure a model on the examples in these files


def read_test_part(
    path: Path, cache: Path, options: DataOptions, loader: UserLoader | None, sides: Path | None
) -> HeldOut:
    """Read the data as a model's run did. `sides` is written to, so it must be a copy of the record."""
    reading = Reading(**options.reading)
    try:
        dataset = Preparation(
            None, partial(prepare, path, cache, reading, loader, sides=sides), options.limit
        ).dataset()
    except ShapeNeeded:
        raise InputError(f"{path} holds images, which one of the models does not take", LIKE_ITS_RUN) from None
    return HeldOut.test_part(dataset, reading)


def require_fit(held: HeldOut, schema: Schema, target: str, model: str) -> None:
    """Raise InputError if the model cannot take the data. New classes, categories and characters are no obstacle."""
    declared = held.reading.private
    data = describe_held_out(held.dataset, target, declared, False) if declared else describe(held.dataset, target)
    if misfit := schema.misfit_but_for_names(data):
        raise InputError(f"{model} cannot take the data: {misfit}", LIKE_ITS_RUN)


def measure_together(held: Sequence[HeldOut], models: Sequence[Measuring | None], scratch: Path) -> dict[str, Any]:
    """Measure each model on its view of the same examples, and return sums alone. A model that is None is skipped.

    `products` sums, over groups of examples that are not independent, the product of each two of these: the group's
    size, and each model's total in it. The variance of any difference between two models follows from that.
    """
    groups = min((each.groups() for each in held), key=np.max)
    sizes = np.bincount(groups)
    sums, totals, support = [], [sizes], len(sizes)
    for own, measure in zip(held, models, strict=True):
        np.save(rows := scratch / "rows.npy", own.rows)
        answer = measure and measure(own.dataset.files("test") | {"rows": str(rows)})
        sums.append(answer and answer.header["sums"])
        totals.append(np.bincount(groups, np.frombuffer(answer.blobs["values"], "<f8")) if answer else 0 * sizes)
        for counted in np.frombuffer(answer.blobs["counted"], bool).reshape(-1, len(groups)) if answer else ():
            support = min(support, len(np.unique(groups[counted])))
    return {"examples": len(groups), "sums": sums, **paired_sums(totals, support)}


def paired_sums(totals: Sequence[Array], support: int) -> dict[str, Any]:
    """`totals` has the groups' sizes, and then each model's total by group. `support` groups count for the metric."""
    matrix = np.array(totals, float)
    return {"support": support, "totals": matrix.sum(1).tolist(), "products": (matrix @ matrix.T).tolist()}
