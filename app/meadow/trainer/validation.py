"""Holds a validation part out of a device's training examples. The split depends on no seed."""

from typing import Any, List, Tuple

import numpy as np

from meadow.trainer.batches import Examples

ONE_IN = 5
PERIODS = (40, 20, 10)  # in windows. A period has one validation block, whose edges cost two windows' worth of rows
FEWEST_BLOCKS = 4
SHORT_RECORDING = 4  # in windows


def validation_split(examples: Examples, by_class: bool) -> Tuple[Examples, Examples]:
    """Return the examples to fit on, and about a fifth to validate on. The two share no stored row.

    With `by_class`, each class that has enough examples is on both sides. Without it, the targets are not read.
    With very few examples the validation part is empty. The fitting part never is.
    """
    rows, span = np.sort(examples.rows), examples.span
    groups = _classes(examples.y[rows]) if by_class and len(rows) else [np.arange(len(rows))]
    if span == 1 or not len(rows):
        held = _one_in_five(groups, len(rows))
        fitted = ~held
    elif by_class:
        held = _with_every_group(rows, span, _whole_recordings(rows, span), groups)
        fitted = _apart(rows, span, held)
    else:
        fitted, held = _blocks(rows, span, PERIODS)
        if not 0.5 <= held.mean() * ONE_IN <= 1.5 or not fitted.any():  # too few rows for blocks to be even
            held = _with_every_group(rows, span, np.zeros(len(rows), bool), groups)
            fitted = _apart(rows, span, held)
    return examples.only(rows[fitted]), examples.only(rows[held])


def _classes(targets: Any) -> List[Any]:
    """Return the places of each class's examples, from the rarest class to the commonest."""
    labels = targets.argmax(-1) if targets.size > len(targets) else targets
    _, indices, counts = np.unique(labels.reshape(-1), return_inverse=True, return_counts=True)
    return sorted(np.split(np.argsort(indices, kind="mergesort"), np.cumsum(counts)[:-1]), key=len)


def _one_in_five(groups: List[Any], count: int) -> Any:
    """Hold one example of each five in a row. Which one varies, since data may repeat with a period of five."""
    held, random = np.zeros(count, bool), np.random.RandomState(0)
    for places in groups:
        wanted = round(len(places) / ONE_IN)
        edges = np.linspace(0, len(places), wanted + 1).astype(int)
        held[places[edges[:-1] + (random.rand(wanted) * np.diff(edges)).astype(int)]] = True
    return held


def _blocks(rows: Any, span: int, periods: Tuple[int, ...]) -> Tuple[Any, Any]:
    """Return which windows lie wholly outside the validation blocks, and which wholly inside one.

    The blocks have fixed positions in the stored array, so devices that share an array agree on them.
    """
    extent = int(rows[-1] - rows[0]) + span
    period = span * next((each for each in periods if extent >= FEWEST_BLOCKS * each * span), periods[-1])
    ends = (period - 2 * (span - 1)) // ONE_IN  # how many of a period's rows can end a validation window
    place = (rows - period // 2) % period
    return (place >= ends + span - 1) & (place <= period - span), place < ends


def _whole_recordings(rows: Any, span: int) -> Any:
    """Return which windows to hold: those in the blocks, but all or none of a short recording, to lose fewer."""
    held = _blocks(rows, span, PERIODS[1:])[1]
    starts = np.flatnonzero(np.diff(rows, prepend=rows[0] - span) >= span)
    sizes = np.diff(starts, append=len(rows))
    is_short = np.repeat(rows[starts + sizes - 1] - rows[starts] < (SHORT_RECORDING - 1) * span, sizes)
    every_fifth = np.repeat(_one_in_five([np.flatnonzero(is_short[starts])], len(starts)), sizes)
    return np.where(is_short, every_fifth, held)


def _with_every_group(rows: Any, span: int, held: Any, groups: List[Any]) -> Any:
    """Return `held`, changed so that each group is among the windows to fit on and, if it can be, among those held."""
    for places in groups:
        if _apart(rows, span, held)[places].mean() < 0.5:
            kept = np.zeros(len(rows), bool)
            kept[places[: max(1, len(places) * 2 // 3)]] = True
            held = held & _apart(rows, span, kept)
    for places in groups:
        if held[places].mean() < 0.25 / ONE_IN:
            more = held.copy()
            more[places[len(places) - round(len(places) / ONE_IN) :]] = True
            fitted = _apart(rows, span, more)
            if all(fitted[each].any() for each in groups):
                held = more
    return held


def _apart(rows: Any, span: int, chosen: Any) -> Any:
    """Return which windows share no stored row with any of the `chosen` ones."""
    ends = rows[chosen]
    return np.searchsorted(ends, rows - span, "right") == np.searchsorted(ends, rows + span, "left")
