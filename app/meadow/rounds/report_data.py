"""What a run keeps for its report, beside the rounds: what each device holds, and which classes are confused."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from meadow import formats
from meadow.data.arrays import Array
from meadow.data.description import Description
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.files import write_json
from meadow.protocol.replies import BaselineSums, Result, SumsByTarget
from meadow.runs.folder import RunFolder
from meadow.runs.origin import first_split
from meadow.runs.record import is_from_0_2


def record_holdings(run: RunFolder, devices: Mapping[str, Description]) -> None:
    known: dict[str, Any] = {}
    with suppress(FileNotFoundError, InputError):  # a lost file is made again, as the devices join
        known = formats.read_versioned(run.devices, formats.RUN)["devices"]
    is_0_2, is_private = is_from_0_2(record := run.read()), "privacy" in record["settings"]
    for name, data in devices.items():
        holding = data.model_dump(include={"train", "test", "labels", *(() if is_0_2 else ["train_labels"])})
        if is_private:  # declared classes are not counted
            holding |= {"noised": True} | ({} if any(count for _, count in data.labels or ()) else {"labels": None})
        if is_0_2 and name in known and (first := first_split(known[name])) != data.train + data.test:
            holding["first_split"] = first
        known[name] = holding | data.model_dump(include={"digest", "profile"}, exclude_none=True)
    write_json(run.devices, {"format": formats.RUN, "devices": dict(sorted(known.items()))}, indent=None)


def discard_other_rounds(run: RunFolder, number: int) -> None:
    """Delete a confusion matrix or baseline that is not of this round, which could not be scored again."""
    for file, keys in ((run.confusion, ["recall"]), (run.baseline, [])):
        with suppress(FileNotFoundError, InputError):
            if formats.read_versioned(file, formats.RUN).get("round") != number:
                run.discard(*keys)
                file.unlink()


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
    if schema and (counts or spare) and not is_from_0_2(run.read()):
        totals = spare.copy()
        for (true, _), count in counts.items():
            totals[true] += count
        run.update(recall={str(schema.classes[at]): counts[at, at] / totals[at] for at in sorted(+totals)})


def record_baseline(run: RunFolder, number: int, results: Iterable[Result]) -> None:
    """Score a trivial model on the test data, where the targets are not single classes.

    That is "same as now" for a forecast, and else the best constant answer.
    """
    sums = [result.figures.baseline for result in results]
    if is_from_0_2(run.read()):
        return
    by_target = [each.outputs for each in sums if isinstance(each, SumsByTarget)]
    with np.errstate(all="ignore"):
        if by_target and (schema := run.frozen_schema()):
            found = _of_each_target(by_target, schema)
        else:
            found = _best_constant([each for each in sums if isinstance(each, BaselineSums)])
    if found:
        write_json(run.baseline, {"format": formats.RUN, "round": number, **found})


def _of_each_target(devices: list[dict[str, BaselineSums]], schema: Schema) -> dict[str, Any] | None:
    outputs, deviations = {}, []
    given = {each.name: each.target_deviation for each in schema.targets}
    for name, deviation in (given or {str(schema.label): schema.target_deviation}).items():
        sums = [device[name] for device in devices if name in device]
        constant = _best_constant(sums)
        if constant and (scores := _same_as_now(sums) if schema.horizon else constant):
            outputs[name] = scores
            deviations.append(deviation or constant["trivial"] or 1)
    if not outputs:
        return None
    pairs = np.array([[each["model"], each["trivial"]] for each in outputs.values()])
    is_accuracy = np.array([each["metric"] == "accuracy" for each in outputs.values()])
    if schema.horizon:
        metric, pairs = "mae", pairs / np.array(deviations)[:, None] if schema.targets else pairs
    elif is_accuracy.all():
        metric = "accuracy"
    else:  # targets in different units can be averaged only as shares of the trivial model's error
        errors = np.where(is_accuracy[:, None], 1 - pairs, pairs)
        errors = errors[errors[:, 1] > 0]
        metric, pairs = "relative_error", errors / errors[:, 1:] if len(errors) else np.ones((1, 2))
    found = _scores(metric, pairs.mean(axis=0))
    kind = {"trivial_kind": "same_as_now"} if schema.horizon else {}
    return found and found | {"never_predicted": [], **kind, "outputs": outputs}


def _same_as_now(sums: list[BaselineSums]) -> dict[str, Any] | None:
    count = sum(each.count for each in sums)
    absolute = np.sum([[each.absolute_error, each.same_as_now_absolute_error] for each in sums], axis=0)
    squared = np.sum([[each.error or 0, each.same_as_now_error] for each in sums], axis=0)
    mae, rmse = _scores("mae", absolute / count), _scores("rmse", np.sqrt(squared / count))
    return mae and rmse and mae | {"rmse": {key: rmse[key] for key in ("model", "trivial")}}


def _best_constant(sums: list[BaselineSums]) -> dict[str, Any] | None:
    shapes = {(each.right is None, len(each.columns), *{len(column) for column in each.columns}) for each in sums}
    if len(shapes) != 1 or len(shapes.pop()) != 3:
        return None
    count, columns = sum(each.count for each in sums), np.sum([each.columns for each in sums], axis=0)
    if sums[0].right is None:
        variance = np.mean(columns[:, -1] / count - np.square(columns[:, 0] / count))
        error = sum(each.error or 0 for each in sums) / count / len(columns)
        found = _scores("rmse", np.sqrt([error, max(variance, 0)]))
    else:
        right = sum(each.right or 0 for each in sums)
        found = _scores("accuracy", np.array([right, columns.max(axis=1).sum()]) / count / len(columns))
    return found and found | {"never_predicted": _never_predicted(columns, [each.predicted for each in sums])}


def _scores(metric: str, pair: Array) -> dict[str, Any] | None:
    """Return the model's and the trivial model's score by name, or None if one is not a number."""
    model, trivial = pair.tolist()
    return {"model": model, "trivial": trivial, "metric": metric} if np.isfinite(pair).all() else None


def _never_predicted(columns: Array, predicted: list[list[list[float]]]) -> list[int]:
    """Return the labels that occur but are never predicted. For a mask, return such classes of its pixels."""
    if any(list(map(len, each)) != [columns.shape[1]] * len(columns) for each in predicted):
        return []
    is_missed = (columns > 0) & (np.sum(predicted, axis=0) == 0)
    return list(map(int, np.flatnonzero(is_missed[:, -1] if len(columns) > 1 else is_missed[0])))
