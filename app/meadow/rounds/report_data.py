"""What a run keeps for its report, beside the rounds: what each device holds, and which classes are confused."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from meadow import formats
from meadow.data.arrays import Array
from meadow.data.description import Description
from meadow.errors import InputError
from meadow.files import write_json
from meadow.protocol.replies import Result
from meadow.runs.folder import RunFolder
from meadow.runs.origin import first_split
from meadow.runs.record import is_from_0_2


def record_holdings(run: RunFolder, devices: Mapping[str, Description]) -> None:
    known: dict[str, Any] = {}
    with suppress(FileNotFoundError, InputError):  # a lost file is made again, as the devices join
        known = formats.read_versioned(run.devices, formats.RUN)["devices"]
    is_0_2 = is_from_0_2(run.read())
    for name, data in devices.items():
        holding = data.model_dump(include={"train", "test", "labels", *(() if is_0_2 else ["train_labels"])})
        if is_0_2 and name in known and (first := first_split(known[name])) != data.train + data.test:
            holding["first_split"] = first
        known[name] = holding
    write_json(run.devices, {"format": formats.RUN, "devices": dict(sorted(known.items()))}, indent=None)


def record_confusion(run: RunFolder, number: int, results: Iterable[Result]) -> None:
    schema, counts, spare = run.frozen_schema(), Counter[tuple[int, int]](), Counter[int]()
    for result in results:
        for true, predicted, count in result.figures.confusion:
            if schema and max(true, predicted) < len(schema.classes):  # a model may have spare outputs
                counts[true, predicted] += count
            elif schema and true < len(schema.classes):
                spare[true] += count
    if counts:
        cells = [[*pair, count] for pair, count in sorted(counts.items())]
        others = {"spare": sorted(spare.items())} if spare else {}
        write_json(run.confusion, {"format": formats.RUN, "round": number, "cells": cells, **others}, indent=None)


def record_baseline(run: RunFolder, number: int, results: Iterable[Result]) -> None:
    """Score the best constant answer on the test data, where the targets are not single classes."""
    sums = [result.figures.baseline for result in results if result.figures.baseline]
    shapes = {(each.right is None, len(each.columns), *{len(column) for column in each.columns}) for each in sums}
    if len(shapes) != 1 or len(shapes.pop()) != 3 or is_from_0_2(run.read()):
        return
    count, columns = sum(each.count for each in sums), np.sum([each.columns for each in sums], axis=0)
    with np.errstate(all="ignore"):
        if sums[0].right is None:
            variance = np.mean(columns[:, -1] / count - np.square(columns[:, 0] / count))
            metric, scores = (
                "rmse",
                np.sqrt([sum(each.error or 0 for each in sums) / count / len(columns), max(variance, 0)]),
            )
        else:
            right = sum(each.right or 0 for each in sums)
            metric, scores = "accuracy", np.array([right, columns.max(axis=1).sum()]) / count / len(columns)
    if np.isfinite(scores).all():
        found = dict(zip(("model", "trivial"), scores.tolist(), strict=True), metric=metric)
        found["never_predicted"] = _never_predicted(columns, [each.predicted for each in sums])
        write_json(run.baseline, {"format": formats.RUN, "round": number, **found})


def _never_predicted(columns: Array, predicted: list[list[list[float]]]) -> list[int]:
    """Return the labels that occur but are never predicted. For a mask, return such classes of its pixels."""
    if any(list(map(len, each)) != [columns.shape[1]] * len(columns) for each in predicted):
        return []
    is_missed = (columns > 0) & (np.sum(predicted, axis=0) == 0)
    return list(map(int, np.flatnonzero(is_missed[:, -1] if len(columns) > 1 else is_missed[0])))
