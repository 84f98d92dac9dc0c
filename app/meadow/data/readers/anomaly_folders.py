"""Tells from the names of folders which examples are normal and which are anomalies."""

import math
from collections.abc import Iterable

from meadow.data.readers.folders import WORD

NORMAL = {"good", "normal", "ok", "okay", "healthy", "nominal", "pass", "passed"}
ANOMALOUS = {"anomaly", "anomalies", "anomalous", "abnormal", "bad", "defect", "defects", "defective", "fault"}
ANOMALOUS |= {"faults", "faulty", "fail", "failed", "ng", "nok"}
NEGATIONS = {"no", "non", "not", "free", "without"}
UNKNOWN = {"unlabelled", "unlabeled", "unknown", "unsorted"}
MASKS = {"groundtruth", "mask", "masks", "segmentationclass", "segmentationobject"}

Folders = tuple[str, ...]  # the folders that lead to a file, from the outermost


def holds_masks(name: str) -> bool:
    return "".join(_words(name)) in MASKS


def named_label(name: str) -> float | None:
    """Return 0 for a name such as good or no_defect, 1 for one such as bad or not_ok, and None for any other."""
    words = set(_words(name))
    if not words & (NORMAL | ANOMALOUS):
        return None
    return float(bool(words & ANOMALOUS) != bool(words & NEGATIONS))


def anomaly_labels(paths: Iterable[Folders]) -> dict[Folders, float]:
    """Label the folders of one part. A folder beside a normal one holds anomalies. NaN means no label."""
    paths = set(paths)
    with_normal = {path[:depth] for path in paths for depth, name in enumerate(path) if named_label(name) == 0}

    def label(path: Folders) -> float:
        for depth, name in enumerate(path):
            if UNKNOWN.intersection(_words(name)):
                break
            if (named := named_label(name)) is not None:
                return named
            if path[:depth] in with_normal:
                return 1.0
        return math.nan

    return {path: label(path) for path in paths}


def _words(name: str) -> list[str]:
    return [word.lower() for word in WORD.findall(name)]
