"""How much a device counts under class weights.

An optimizer such as Adam takes steps of one size, however large the loss. Class weights alone would then balance the
classes within each device, and never between devices. So a device divides its weights by its importance, and the
server multiplies the device's share of the mean by it. For plain gradient descent the two cancel.
"""

from typing import Any, Dict, Sequence


def mean_class_weight(counts: Sequence[int], class_weights: Sequence[float]) -> float:
    """Return the mean weight of examples with these `counts` by class."""
    return float(sum(count * weight for count, weight in zip(counts, class_weights)) / sum(counts))


def importance(counts: Sequence[int], schema: Dict[str, Any]) -> float:
    """Return the mean weight of a device's training examples, divided by the fleet's."""
    fleets = schema.get("mean_class_weight")
    return mean_class_weight(counts, schema["class_weights"]) / fleets if fleets and sum(counts) else 1.0
