"""Checks that quantizing leaves an anomaly detector's false-alarm rate as it was."""

from typing import Any

import numpy as np

from meadow.data.arrays import Array
from meadow.errors import MeadowError
from meadow.export.runtimes import compared_with

MOST_CHANGE = 0.25  # of the number of examples that are flagged
BY_CHANCE = 2  # examples
HIGH = 0.9  # a quantile of the normal scores


def count_flagged(found: Array, expected: Array, threshold: float) -> dict[str, Any]:
    """Return the shares of examples that `keras` and the `export` flag, and whether the rate has `moved`.

    A few hundred examples hold too few false alarms to show a change, so the highest normal scores are counted too.
    The key `keras` also holds PyTorch's share, so that one program reads both.
    """
    normal = expected[expected <= threshold]
    cuts = [threshold, *([np.quantile(normal, HIGH)] if len(normal) else [])]
    counts = [(int((expected > cut).sum()), int((found > cut).sum())) for cut in cuts]
    moved = any(abs(theirs - ours) > max(BY_CHANCE, MOST_CHANGE * ours) for ours, theirs in counts)
    return {"keras": counts[0][0] / len(expected), "export": counts[0][1] / len(expected), "moved": moved}


def require_same_rate(result: dict[str, Any]) -> None:
    if result["quantize"] and result.get("flagged", {}).get("moved"):
        problem = f"{result['quantize']} shifts the scores of normal examples, which would change the false-alarm rate"
        raise MeadowError(problem, "Nothing was written. Quantize less, or not at all.", "parity")


def quantization_notes(result: dict[str, Any]) -> list[str]:
    """Return what to tell the user about a quantized anomaly detector. `result` is the export's."""
    if not result["quantize"] or "threshold" not in result:
        return []
    notes = ["Only the larger layers' weights are int8, so that no large score is clipped."]
    notes *= result["quantize"] == "int8"
    source = compared_with(result)
    if not (flagged := result.get("flagged")):
        return [*notes, f"The false-alarm rate was not compared with {source}'s, since there were no real examples."]
    shares = f"{source} flags {flagged['keras']:.1%} and the export {flagged['export']:.1%}"
    return [*notes, f"Of {result['examples']} real examples, {shares}."]
