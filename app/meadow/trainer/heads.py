"""Lays a model's targets side by side as columns, so that one loss can tune any mix of classes and quantities."""

from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from meadow.trainer.batches import Encoder

ADAM_RATE = 0.001
LIKE_ADAM = ("adam", "rmsprop")  # optimizers whose learning rate is the size of a step


class Head(NamedTuple):
    """One choice among classes, with a column for each, or one target's quantities."""

    target: int  # its place in `Encoder.by_target`
    units: slice  # of that target's output. A single unit stands for the second of two classes
    columns: slice
    classes: int  # 0 for quantities
    logits: bool
    deviation: float  # quantities are divided by it

    @property
    def width(self) -> int:
        return int(self.columns.stop - self.columns.start)


def heads_of(encoder: Encoder, schema: Dict[str, Any], shapes: Sequence[Sequence[int]]) -> List[Head]:
    """Return the heads of a model whose targets' outputs have these `shapes`, without the batch axis.

    Return [] if an output is neither class scores nor quantities: a mask, for example, or a class's number.
    """
    heads: List[Head] = []

    def add(target: int, units: slice, width: int, classes: int, deviation: Optional[float] = None) -> None:
        start = heads[-1].columns.stop if heads else 0
        logits = encoder.parts[target].logits
        heads.append(Head(target, units, slice(start, start + width), classes, logits, deviation or 1.0))

    for at, (part, shape, target) in enumerate(zip(encoder.parts, shapes, schema.get("targets") or [schema])):
        units = int(np.prod(shape))
        if part.class_count and part.outputs != "class" and len(shape) < 2:
            add(at, slice(0, units), max(units, 2), part.class_count)
        elif not part.class_count and part.places == "binary" and len(shape) < 2:
            for unit in range(units):
                add(at, slice(unit, unit + 1), 2, 2)
        elif not part.class_count and part.places == "values":
            add(at, slice(0, units), units, 0, target.get("target_deviation"))
        else:
            return []
    return heads


def target_columns(heads: Sequence[Head], encoder: Encoder, targets: Any) -> Any:
    """Return a batch's `targets` as columns: classes one-hot, and quantities in standard deviations."""
    by_target, columns = encoder.by_target(targets), []
    for head in heads:
        part, values = encoder.parts[head.target], by_target[head.target]
        if head.classes:
            indices = part.class_indices(values) if part.class_count else values.reshape(len(values), -1)[:, head.units]
            columns.append(indices.reshape(-1, 1) == np.arange(head.width))
        else:
            columns.append(values.reshape(len(values), -1) / head.deviation)
    return np.concatenate(columns, 1).astype("float32")


def scarcity(heads: Sequence[Head], counts: Any) -> Any:
    """Return for each column 1 if its class has no example, falling to 0 at half the mean count of those that have."""
    scarce = np.zeros(len(counts), "float32")
    for head in heads:
        own = counts[head.columns][: head.classes]
        if own.any():
            scarce[head.columns][: head.classes] = np.clip(1 - 2 * own / own[own > 0].mean(), 0, 1)
    return scarce


def rate_for_adam(rate: float, optimizer: str) -> float:
    """Return the rate for a tuner's Adam that suits this rate of the named `optimizer`."""
    rate = rate or ADAM_RATE
    return rate if any(name in optimizer.lower() for name in LIKE_ADAM) else min(rate, ADAM_RATE)
