"""The learning rate of a private run that names none. It takes few steps, so Adam's usual rate would learn little."""

import math
from typing import Any, Dict, List, Optional

USUAL_STEPS = 10  # in a round, at the default sampling rate
RATE, LOGISTIC_RATE, FORECAST_RATE = 0.01, 0.04, 0.003
SGD_STEP = 3.0  # SGD's rate times the clip, for a logistic classifier


def default_rate(definition: Dict[str, Any], has_own_optimizer: bool, steps: int, clip: float = 1) -> Optional[float]:
    """Return the rate for a round of so many steps, or None if the user has chosen a rate or another optimizer."""
    is_sgd = definition["optimizer"] == {"name": "sgd"}
    if is_sgd and definition["learning_rate"] is None and definition["model"] == "logistic":
        return SGD_STEP / clip * min(1.0, USUAL_STEPS / steps) if definition["schema"]["classes"] else None
    is_adam = definition["optimizer"] == {"name": "adam"} if definition["optimizer"] else not has_own_optimizer
    if definition["learning_rate"] is not None or not is_adam:
        return None
    schema = definition["schema"]
    rate = FORECAST_RATE if schema.get("horizon") else LOGISTIC_RATE if definition["model"] == "logistic" else RATE
    return rate * min(1.0, math.sqrt(USUAL_STEPS / steps))  # the noise adds up as the root of the steps


def notes_on(definition: Dict[str, Any], has_own_optimizer: bool) -> List[str]:
    if has_own_optimizer and not definition["optimizer"] and definition["learning_rate"] is None:
        few = "A private run takes few steps, so the model's own optimizer may need a higher rate"
        return [f"{few}. If it learns slowly, try training.learning_rate: {RATE} with Adam"]
    return []
