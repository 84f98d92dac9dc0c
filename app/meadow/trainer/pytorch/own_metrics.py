"""The metrics that the user's `build_metrics` returns: functions here, and objects in metric_objects.

Devices pool a metric exactly only if its state adds up, so each is tested on its first batches.
"""

from typing import Any, Dict, Optional

import numpy as np
import torch

from meadow.trainer.errors import Refusal
from meadow.trainer.metric_replies import adds_up, has_counted
from meadow.trainer.pytorch.layout import map_tensors, tensors_in
from meadow.trainer.pytorch.own_functions import Fitter, OwnFunction

TESTS = 5  # one batch may add up by chance, as F1 does where every answer is right


class OwnMetric:
    """A function's mean. `state` has its `total` and `count`."""

    is_mean, has_data = True, False

    def __init__(self, name: str, given: Any, outputs: Any, fitter: Fitter) -> None:
        self.name, self._given, self._arrangement = name, given, fitter.arrangement
        if isinstance(given, torch.nn.Module):
            given.to(fitter.device)
        outputs = map_tensors(torch.detach, outputs)
        self._function = OwnFunction(self._call, outputs, fitter, f"the metric {name!r}")
        self._tests_left, self._adds_up, self._first = TESTS, True, None
        self.reset()
        self._try(outputs, fitter.y)
        self.reset()

    def reset(self) -> None:
        self._sums = np.zeros(2)

    def update(self, outputs: Any, targets: Any) -> None:
        self._add(outputs, targets)
        if self._tests_left and self._adds_up:
            self._test(outputs, targets)

    def state(self) -> Optional[Dict[str, Any]]:
        """Return the state as arrays, or None if it does not add up across devices."""
        state = self._state()
        is_tested = self._tests_left < TESTS or not has_counted(self._counted(state))
        return state if state and self._adds_up and is_tested else None

    def values(self) -> Dict[str, Any]:
        return {self.name: self._sums[0] / self._sums[1]} if self._sums[1] else {}

    def _call(self, outputs: Any, targets: Any) -> Any:
        return self._given(outputs, targets)

    def _try(self, outputs: Any, targets: Any) -> None:
        self._add(outputs, targets)

    def _numbers(self, value: Any) -> Any:
        try:
            return as_numbers(value)
        except (TypeError, ValueError):
            hint = "Let a function return the batch's mean or a value for each example, and `compute` a tensor."
            raise Refusal(f"the metric {self.name!r} of build_metrics does not return numbers", hint) from None

    def _add(self, outputs: Any, targets: Any) -> None:
        values, count = self._numbers(self._function(outputs, targets)), len(self._arrangement.unpack(targets)[0])
        self._sums = self._sums + ((values.sum(), values.size) if values.ndim else (values * count, count))

    def _state(self) -> Dict[str, Any]:
        return {"total": self._sums[0], "count": self._sums[1]}

    def _counted(self, state: Dict[str, Any]) -> Any:
        return [state["total"]]

    def _state_after(self, batch: Any) -> Dict[str, Any]:
        """Return the state that this batch alone gives."""
        kept = self._sums
        try:
            self.reset()
            self._add(*batch)
            return self._state()
        finally:
            self._sums = kept

    def _test(self, outputs: Any, targets: Any) -> None:
        batch = (outputs, targets)
        first = self._first or map_tensors(lambda each: each[:1].clone() if each.dim() else each, batch)
        self._first = first  # of the first batch, so that batches of one example can be tested too
        try:
            whole = self._state_after(batch)
            if has_counted(self._counted(whole)):
                self._tests_left -= 1
                both = self._state_after(_joined(first, batch, batch))
                self._adds_up = adds_up(self._state_after(first), whole, both)
        except Exception:  # the user's code may need several examples, or keep each one
            self._adds_up = False


def as_numbers(value: Any) -> Any:
    if value is None or isinstance(value, (str, tuple)):
        raise TypeError(type(value).__name__)
    return np.array(value.detach().cpu().double().numpy() if torch.is_tensor(value) else value, "float64")


def _joined(*batches: Any) -> Any:
    """Join batches that have the same structure."""
    joined = iter([torch.cat(each) if each[0].dim() else each[0] for each in zip(*map(tensors_in, batches))])
    return map_tensors(lambda _: next(joined), batches[0])
