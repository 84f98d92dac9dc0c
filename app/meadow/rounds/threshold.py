"""The arithmetic of anomaly thresholds, on histograms of scores: setting one, and judging it against labels."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from meadow.protocol.closing_replies import Histogram, Scores
from meadow.trainer.score_histogram import upper_edge

TESTED = ("normal", "anomalous", "unlabelled")


def merged(devices: Iterable[Scores]) -> Scores:
    totals = {part: Counter[int]() for part in ("validation", *TESTED)}
    for scores in devices:
        for part, total in totals.items():
            for number, count in getattr(scores, part):
                total[number] += count
    return Scores().model_copy(update={part: sorted(total.items()) for part, total in totals.items()})


def size(histogram: Histogram) -> int:
    return sum(count for _, count in histogram)


def threshold_bin(validation: Histogram, false_alarms: float) -> int:
    """Return the lowest bin that a new normal score exceeds with a chance of at most `false_alarms`.

    A new score is as likely to take any of the n + 1 places among n others. With too few scores for that chance,
    return the bin of the highest.
    """
    bins, counts = zip(*sorted(validation), strict=True)
    rank = min(math.ceil(round((sum(counts) + 1) * (1 - false_alarms), 9)), sum(counts))
    return int(bins[np.searchsorted(np.cumsum(counts), rank)])


def judged(scores: Scores, last_normal_bin: int) -> dict[str, Any]:
    """Return the threshold with its results on the test data. A result is None where the labels for it are lacking."""
    above = {part: sum(count for number, count in getattr(scores, part) if number > last_normal_bin) for part in TESTED}
    counts = {part: size(getattr(scores, part)) for part in above}
    return {
        "threshold": upper_edge(last_normal_bin),
        "set_on": size(scores.validation),
        **counts,
        "flagged": sum(above.values()),
        "false_alarms": above["normal"] / counts["normal"] if counts["normal"] else None,
        "recall": above["anomalous"] / counts["anomalous"] if counts["anomalous"] else None,
        "auc": roc_auc(scores.normal, scores.anomalous),
    }


def roc_auc(normal: Histogram, anomalous: Histogram) -> float | None:
    """Return the chance that an anomaly scores higher than a normal example. Sharing a bin counts as half."""
    if not (size(normal) and size(anomalous)):
        return None
    bins, counts = np.array(sorted(normal)).T
    up_to = np.concatenate([[0.0], np.cumsum(counts)])
    theirs, weights = np.array(anomalous).T
    beaten = (up_to[np.searchsorted(bins, theirs, "left")] + up_to[np.searchsorted(bins, theirs, "right")]) / 2
    return float(beaten @ weights / size(normal) / size(anomalous))
