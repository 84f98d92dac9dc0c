"""Knows whether higher or lower is better for a metric. An unknown metric is shown, but never judged."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

MOST_VALUES = 20  # the most values to keep of a vector metric, since each gets a chart
HIGHER = re.compile(
    r"((sparse|categorical|binary|top_\w+)_)*accuracy|acc|auc|precision|recall|(f1|r2)(_score)?|psnr|ssim"
)
LOWER = re.compile(r"loss|mae|mse|rmse|mape|msle|(root_)?mean_(absolute|squared)_\w*error|\w*crossentropy")
OF_A_LABEL = re.compile(r"label_(loss|accuracy|precision|recall)\[(\d+)\]")
OF_AN_OUTPUT = re.compile(r".+_(loss|mae|mse|accuracy)", re.DOTALL)


def direction(metric: str) -> int:
    """Return 1 if higher is better, -1 if lower is, and otherwise 0."""
    if of_an_output := OF_AN_OUTPUT.fullmatch(metric):
        metric = of_an_output[1]
    return 1 if HIGHER.fullmatch(metric.lower()) else -1 if LOWER.fullmatch(metric.lower()) else 0


def judged_by(metrics: Iterable[str]) -> str | None:
    """Return the metric to rank by. The loss means least to a reader, so it is the last resort.

    With several outputs, only the total loss covers them all, whatever their units.
    """
    known = [name for name in metrics if direction(name)]
    if "loss" in known and sum(name.endswith("_loss") for name in known) > 1:
        return "loss"
    whole = [name for name in known if HIGHER.fullmatch(name.lower()) or LOWER.fullmatch(name.lower())]
    return min(whole or known, key=lambda name: (name == "loss", name != "accuracy", name), default=None)


def single_values(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Give each value of a vector metric a name of its own, as in `f1[0]`."""
    flat: dict[str, Any] = {}
    for name, value in metrics.items():
        flat |= (
            {f"{name}[{at}]": each for at, each in enumerate(value[:MOST_VALUES])}
            if isinstance(value, list)
            else {name: value}
        )
    return flat
