"""Carries a Keras learning-rate schedule on across rounds, while the optimizer starts afresh in each.

Setting the optimizer's own count of steps would not do: Adam uses that count for its bias correction.
"""

from contextlib import ExitStack
from typing import Any, Dict, Optional, Tuple

import tensorflow as tf

from meadow.trainer.tensorflow.patching import replaced

LearningRateSchedule = tf.keras.optimizers.schedules.LearningRateSchedule


class Schedule:
    def __init__(self, optimizer: Any) -> None:
        self._optimizer = unwrapped(optimizer)
        self._own = schedule_of(self._optimizer)
        self.exists = self._own is not None
        self._before = tf.Variable(0, dtype="int64", trainable=False) if self._own else None
        self._fixed = tf.Variable(0.0, trainable=False) if self._own else None  # 0 where the schedule decides

    def start_round(self, steps: int, fixed_rate: Optional[float]) -> None:
        """Continue the schedule after `steps`. A `fixed_rate`, such as a device's own setting, overrides it."""
        if self._before is not None and self._fixed is not None:
            self._before.assign(steps)
            self._fixed.assign(fixed_rate or 0.0)
        elif fixed_rate is not None:
            self._optimizer.learning_rate = fixed_rate

    def progress(self) -> Dict[str, int]:
        """Return the `steps` of this round, if there is a schedule."""
        if not self._own:
            return {}
        return {"steps": int(getattr(self._optimizer, "_iterations", self._optimizer.iterations).numpy())}

    def while_tracing(self) -> Any:
        """Return a context in which the schedule is shifted. Outside it the user's own stays, to be saved."""
        return with_rate(self._optimizer, _Shifted(self._own, self._before, self._fixed)) if self._own else ExitStack()


def unwrapped(optimizer: Any) -> Any:
    """Return the optimizer within a wrapper for mixed precision, or else the optimizer itself."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def schedule_of(optimizer: Any) -> Optional[Any]:
    holder, key = _rate_slot(optimizer)
    return holder[key] if isinstance(holder.get(key), LearningRateSchedule) else None


def with_rate(optimizer: Any, rate: Any) -> Any:
    """Return a context in which the optimizer has another rate."""
    holder, key = _rate_slot(optimizer)
    return replaced(holder, {key: rate})


def _rate_slot(optimizer: Any) -> Tuple[Dict[str, Any], str]:
    is_before_2_11 = hasattr(optimizer, "_hyper")
    return (optimizer._hyper, "learning_rate") if is_before_2_11 else (vars(optimizer), "_learning_rate")


class _Shifted(LearningRateSchedule):  # type: ignore[misc, valid-type]
    def __init__(self, schedule: Any, steps: Any, fixed: Any) -> None:
        self._schedule, self._steps, self._fixed = schedule, steps, fixed

    def __call__(self, step: Any) -> Any:
        step = tf.convert_to_tensor(step)
        rate = tf.cast(self._schedule(step + tf.cast(self._steps, step.dtype)), "float32")
        return tf.where(self._fixed > 0, self._fixed, rate)
