"""Leaves out the examples whose class the schema lacks. An error would tell the server of them.

A category that the schema lacks needs nothing here: its features are all zero, as they are in predicting.
"""

from typing import Any, Dict, List

import numpy as np

from meadow.trainer.batches import Examples


def usable_rows(examples: Examples, rows: Any, schema: Dict[str, Any]) -> Any:
    """Return the `rows` that the schema describes. Whether one is kept depends on that example alone."""
    is_usable, stored = np.ones(len(rows), bool), examples.y[rows]
    if schema.get("targets"):
        for target in schema["targets"]:
            is_usable &= _has_known_class(stored[target["name"]], target["classes"])
    elif not schema.get("anomalies"):
        is_usable &= _has_known_class(stored, schema["classes"])
    return rows[is_usable]


def _has_known_class(stored: Any, classes: List[Any]) -> Any:
    if not classes:
        return True
    if stored.size > len(stored):  # one-hot
        return stored.argmax(-1).reshape(-1) < len(classes)
    labels = np.char.decode(stored, "utf-8", "replace") if stored.dtype.kind == "S" else stored
    known = set(classes)
    return np.array([label in known for label in labels.reshape(-1).tolist()], bool)
