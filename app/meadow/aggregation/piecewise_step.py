"""A strategy's step on a large model, a piece at a time. On whole arrays, each temporary is twice the model's size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from meadow.runs.checkpoints import Checkpoint, Flat, Manifest, trainable_count
from meadow.strategies.fedavg import FedAvg, Update, Vector

PIECE = 1 << 16  # values


def has_state_by_weight(current: Checkpoint) -> bool:
    """Whether each array of the state has a float64 for each trainable weight. Another strategy's may not."""
    shape = (trainable_count(current.manifest),)
    return all(value.shape == shape and value.dtype == np.float64 for value in current.state.values())


def step_in_pieces(
    strategy: FedAvg, current: Checkpoint, updates: Sequence[Update], in_place: bool
) -> tuple[Flat, dict[str, Vector]]:
    """Return the next weights and state, for a strategy that treats each weight on its own."""
    weights, count, done = np.empty_like(current.weights), trainable_count(current.manifest), 0
    state = {name: value if in_place else value.copy() for name, value in current.state.items()}
    for part, is_trainable in _pieces(current.manifest):
        parts = [replace(update, weights=update.weights[part]) for update in updates]
        if not is_trainable:
            weights[part] = strategy.combine(parts)
            continue
        of_state = slice(done, done := done + part.stop - part.start)  # the state leaves out the statistics
        strategy.state.clear()
        strategy.state.update({name: value[of_state] for name, value in current.state.items()})
        weights[part] = strategy.step(current.weights[part].astype(np.float64), parts)
        for name, value in strategy.state.items():
            if name not in state:
                state[name] = np.empty(count)
            state[name][of_state] = value
    strategy.state.clear()
    return weights, state


def _pieces(manifest: Manifest) -> Iterator[tuple[slice, bool]]:
    """Yield each piece of the flat weights, and whether it is trainable."""
    moving, end = (entry for entry in manifest if entry["kind"] != "frozen"), 0
    for kind, entries in groupby(moving, lambda entry: entry["kind"]):
        start, end = end, end + sum(math.prod(entry["shape"]) for entry in entries)
        for first in range(start, end, PIECE):
            yield slice(first, min(first + PIECE, end)), kind == "trainable"
