"""Divides one data set among the devices of a one-machine run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from meadow.data.dataset import Dataset
from meadow.errors import InputError
from meadow.seeds import derive_seed


def divide(whole: Dataset, folders: Sequence[Path], seed: int) -> list[Dataset]:
    """Evenly and at random. The shares name rows of the same arrays, so nothing is copied."""
    examples = len(whole.parts["train"].rows)
    if examples < len(folders):
        raise InputError(
            f"{examples} training example(s) cannot be divided among {len(folders)} devices",
            "Use more data or fewer devices.",
        )
    shares = [Dataset(folder, {}) for folder in folders]
    for name, part in whole.parts.items():
        shuffled = np.random.RandomState(derive_seed(seed, "partition", name)).permutation(part.rows)
        for share, rows in zip(shares, np.array_split(shuffled, len(shares)), strict=True):
            share.parts[name] = replace(part, rows=np.sort(rows))
    return [share.save() for share in shares]
