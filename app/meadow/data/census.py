"""`data inspect`: how many examples each user or device has, and of which labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from meadow.data.dataset import Dataset
from meadow.data.description import count_labels
from meadow.data.summary import look_alikes
from meadow.data.targets import Guess, guess_for

BARS = 10


def holding(share: Dataset, target: str) -> dict[str, Any]:
    """Return the numbers of examples in a user's or device's share: in all, by part and by label."""
    counts = {name: len(part.rows) for name, part in share.parts.items()}
    labels = count_labels(share, target)[1]
    return {"samples": sum(counts.values()), **counts, "labels": labels and {str(label): n for label, n in labels if n}}


def guesses(dataset: Dataset, target: str) -> dict[str, Any]:
    """Return how the columns, files and target were interpreted, with warnings where that is doubtful."""
    labels = count_labels(dataset, target)[1]
    guess = Guess(True) if labels is None else guess_for(dataset, labels, target)
    categories = [f"{column.name}={each}" for column in dataset.layout.columns for each in column.categories or ()]
    warnings = [*filter(None, [guess.doubt]), *look_alikes([label for label, _ in labels or ()], categories)]
    kind = "values" if guess.is_quantity else "classes"
    return dataset.overview.model_dump(mode="json") | {"target": kind, "warnings": warnings}


def summarise(holdings: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Return statistics of the shares' sizes. Deviation and skewness are the population's, as LEAF computes them."""
    sizes = np.array([each["samples"] for each in holdings.values()], float)
    mean, deviation = float(sizes.mean()), float(sizes.std())
    width = int(np.ptp(sizes)) // BARS + 1
    bars = np.bincount((sizes - sizes.min()).astype(int) // width)
    starts = (int(sizes.min()) + width * np.arange(len(bars))).tolist()
    return {
        "users": len(sizes),
        "samples": int(sizes.sum()),
        "mean": mean,
        "std": deviation,
        "skewness": float(np.mean(((sizes - mean) / deviation) ** 3)) if deviation else 0.0,
        "histogram": [
            {"from": start, "to": start + width - 1, "users": int(n)} for start, n in zip(starts, bars, strict=True)
        ],
    }
