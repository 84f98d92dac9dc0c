"""Turns a device's figures into arrays that add up, and the fleet's sums back into figures.

The arrays come in groups, such as `means/loss`. A group is summed whole, or not at all.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from meadow.aggregation.secure.fixed_point import COUNTS, FIGURES, FixedPoint, Reals
from meadow.protocol.closing_replies import Scores
from meadow.protocol.replies import BaselineSums, Figures, SumsByTarget, TrainerState
from meadow.trainer.score_histogram import LAST_BIN

MOST_CLASSES = 1000  # of a confusion matrix, which travels with its empty cells
HISTOGRAMS = ("validation", "normal", "anomalous", "unlabelled")

Groups = dict[str, dict[str, Reals]]
Shapes = dict[str, dict[str, list[int]]]


def format_of(group: str) -> FixedPoint:
    return COUNTS if group in ("confusion", "histogram") else FIGURES


def shapes_of(groups: Groups) -> Shapes:
    return {group: {name: list(array.shape) for name, array in arrays.items()} for group, arrays in groups.items()}


def common_shapes(devices: list[Shapes]) -> Shapes:
    """Return the groups that every device has alike. A metric's own value is left out where its sums are there."""
    common = {group: each for group, each in devices[0].items() if all(other.get(group) == each for other in devices)}
    exact = {group.partition("/")[2] for group in common if group.startswith(("means/", "states/"))}
    averaged = {f"{kind}/{name}" for kind in ("metrics", "vectors") for name in exact}
    return {group: each for group, each in common.items() if group not in averaged}


def groups_of(figures: Figures, classes: int, mean_weight: float) -> Groups:
    """Return the figures as terms of sums. A group that holds NaN, or a number that is too large, is left out."""
    groups = {group: _arrays(values) for group, values in _terms(figures, classes)}
    groups["size"] = _arrays({"examples": figures.examples, "mean_weight": mean_weight})
    return {group: arrays for group, arrays in groups.items() if all(map(format_of(group).holds, arrays.values()))}


def _terms(figures: Figures, classes: int) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for kind, values in (("metrics", figures.metrics), ("vectors", figures.vectors)):
        for name, value in values.items():
            yield f"{kind}/{name}", {"weighted": np.multiply(value, figures.examples)}
    for name, (total, count) in figures.means.items():
        if count > 0:  # or the device would seem to add to a mean that it has no part in
            yield f"means/{name}", {"total": total, "count": count}
    for name, state in figures.states.items():
        yield f"states/{name}", state
    if figures.steps is not None:
        yield "steps", {"weighted": figures.steps * figures.examples}
    if figures.confusion and classes <= MOST_CLASSES:
        cells = np.zeros((classes, classes + 1))  # the last column is for a model's spare outputs
        for true, predicted, count in figures.confusion:
            if true < classes:
                cells[true, min(predicted, classes)] += count
        yield "confusion", {"cells": cells}
    if isinstance(figures.baseline, SumsByTarget):
        for name, sums in figures.baseline.outputs.items():
            yield f"baselines/{name}", sums.model_dump(exclude_none=True)
    elif figures.baseline:
        yield "baseline", figures.baseline.model_dump(exclude_none=True)


def figures_from(sums: Groups) -> Figures:
    """Return the figures of all the devices, as if they were one."""
    examples = round(float(sums["size"]["examples"]))

    def of_kind(kind: str) -> dict[str, dict[str, Any]]:
        found = {group.partition("/")[2]: arrays for group, arrays in sums.items() if group.startswith(f"{kind}/")}
        return {name: _lists(arrays) for name, arrays in found.items()}

    def averaged(kind: str) -> dict[str, Any]:
        return {name: np.divide(each["weighted"], examples).tolist() for name, each in of_kind(kind).items()}

    cells = sums.get("confusion", {}).get("cells", np.zeros((0, 0)))
    baseline = BaselineSums(**_lists(sums["baseline"])) if "baseline" in sums else None
    by_target = {name: BaselineSums(**each) for name, each in of_kind("baselines").items()}
    return Figures(
        examples=examples,
        metrics=averaged("metrics"),
        vectors=averaged("vectors"),
        means={name: (each["total"], each["count"]) for name, each in of_kind("means").items()},
        states=of_kind("states"),
        steps=round(float(sums["steps"]["weighted"]) / examples) if "steps" in sums else None,
        confusion=[(true, predicted, int(cells[true, predicted])) for true, predicted in np.argwhere(cells).tolist()],
        baseline=SumsByTarget(outputs=by_target) if by_target else baseline,
        seconds=0,
        computed_on="",
        trainer=TrainerState(pid=0),
    )


def histograms_of(scores: Scores) -> dict[str, Groups]:
    """Return the groups of each histogram that holds a score."""
    found: dict[str, Groups] = {}
    for name in HISTOGRAMS:
        bins = np.zeros(2 * LAST_BIN + 1)
        for number, count in getattr(scores, name):
            bins[number + LAST_BIN] += count
        if bins.any():
            independent = scores.independent if name == "validation" else 0
            found[name] = {"histogram": _arrays({"bins": bins, "independent": independent})}
    return found


def scores_from(sums: Mapping[str, Groups]) -> Scores:
    found: dict[str, Any] = {"independent": int(sums["validation"]["histogram"]["independent"])}
    for name, groups in sums.items():
        bins = groups["histogram"]["bins"]
        found[name] = [(int(place) - LAST_BIN, int(bins[place])) for place in np.flatnonzero(bins)]
    return Scores().model_copy(update=found)


def _arrays(values: Mapping[str, Any]) -> dict[str, Reals]:
    return {name: np.asarray(value, np.float64) for name, value in values.items()}


def _lists(arrays: Mapping[str, Reals]) -> dict[str, Any]:
    return {name: array.tolist() for name, array in arrays.items()}
