"""Measures how close an export's outputs are to Keras's, and its latency."""

import math
import statistics
import time
from typing import Any, Dict, List, Optional

import numpy as np

from meadow.export.runtimes import Model, largest_difference

# A tolerance is multiplied by Keras's largest output where that is above 1: float32 cannot hold a price to 1e-4.
TOLERANCES = {None: 1e-4, "float16": 0.02, "int8": 0.2}
TIMED_RUNS = 50
TIMED_SECONDS = 1.0


def compare(found: Any, expected: Any, tolerance: float) -> Dict[str, Any]:
    """Return the largest `difference`, the `tolerance` scaled to the outputs, and whether the export `diverges`.

    A difference that is not finite becomes None, since JSON cannot hold it.
    """
    difference = largest_difference(found, expected)
    allowed = tolerance * float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
    shown = difference if math.isfinite(difference) else None
    return {"difference": shown, "tolerance": allowed, "diverges": difference > allowed}


def agreement(found: Any, expected: Any, has_classes: bool) -> Optional[float]:
    """Return the share of predictions on which both choose the same class, or None if the model predicts quantities."""
    if found.shape != expected.shape or not (has_classes or are_choices(expected)):
        return None
    if expected[0].size == 1:
        threshold = 0.5 if are_probabilities(expected) else 0
        return float(np.mean((found > threshold) == (expected > threshold)))
    return float(np.mean(found.argmax(-1) == expected.argmax(-1)))


def are_probabilities(outputs: Any) -> bool:
    return bool(((outputs >= 0) & (outputs <= 1)).all())


def are_choices(outputs: Any) -> bool:
    """Whether the outputs look like class probabilities, as a softmax gives them."""
    is_wide = outputs.ndim > 1 and outputs.shape[-1] > 1
    return is_wide and are_probabilities(outputs) and np.allclose(outputs.sum(-1), 1, atol=1e-3)


def latency_ms(model: Model, examples: List[Any]) -> float:
    """Return the median time to predict one example, once the model is warm."""
    example = [each[:1] for each in examples]
    model.predict(example)
    times: List[float] = []
    while len(times) < TIMED_RUNS and sum(times) < TIMED_SECONDS:
        started = time.perf_counter()
        model.predict(example)
        times.append(time.perf_counter() - started)
    return round(1000 * statistics.median(times), 4)
