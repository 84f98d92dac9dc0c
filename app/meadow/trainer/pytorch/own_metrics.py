"""The metrics that the user's `build_metrics` returns: functions, and objects such as those of torchmetrics.

Devices pool a metric exactly only if its state adds up, so each is tested on its first batches.
"""

import copy
import logging
import warnings
from typing import Any, Dict, Mapping, Optional

import numpy as np
import torch

from meadow.trainer.errors import Refusal
from meadow.trainer.metric_replies import adds_up, flattened, has_counted
from meadow.trainer.pytorch.own_functions import Fitter, OwnFunction
from meadow.trainer.pytorch.trial import each_tensor

log = logging.getLogger(__name__)

TESTS = 5  # one batch may add up by chance, as F1 does where every answer is right


class OwnMetric:
    """A function's mean. `state` has its `total` and `count`."""

    is_mean, has_data = True, False

    def __init__(self, name: str, given: Any, outputs: Any, fitter: Fitter) -> None:
        self.name, self._given, self._arrangement = name, given, fitter.arrangement
        if isinstance(given, torch.nn.Module):
            given.to(fitter.device)
        outputs = each_tensor(torch.detach, outputs)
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
        try:
            _as_array(self._function(outputs, targets)).mean()
        except (TypeError, ValueError):
            hint = "Return the batch's mean, or a value for each example."
            raise Refusal(f"the metric {self.name!r} of build_metrics does not return numbers", hint) from None

    def _add(self, outputs: Any, targets: Any) -> None:
        values, count = _as_array(self._function(outputs, targets)), len(self._arrangement.unpack(targets)[0])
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
        first = self._first or each_tensor(lambda each: each[:1].clone() if each.dim() else each, batch)
        self._first = first  # of the first batch, so that batches of one example can be tested too
        try:
            whole = self._state_after(batch)
            if has_counted(self._counted(whole)):
                self._tests_left -= 1
                self._adds_up = adds_up(
                    self._state_after(first), whole, self._state_after(_joined(first, batch, batch))
                )
        except Exception:  # the user's code may need several examples, or keep each one
            self._adds_up = False


class OwnMetricObject(OwnMetric):
    """An object with `update`, `compute` and `reset`. Its state is its tensors and numbers that `update` changes."""

    is_mean = False

    def reset(self) -> None:
        self._given.reset()
        self.has_data = False

    def values(self) -> Dict[str, Any]:
        """Leave out a result that grows with the data, such as a curve, since it may show single examples."""
        try:
            values = self._computed() if self.has_data else {}
        except Exception:  # R², for one, needs two examples
            log.warning("the metric %r has no result", self.name, exc_info=True)
            return {}
        return {name: each for name, each in values.items() if len(each) == 1 or len(each) == self._sizes.get(name)}

    def values_of(self, state: Mapping[str, Any]) -> Dict[str, Any]:
        """Return the values for a state that the server has summed."""
        self.reset()
        for key in self._keys:
            own, summed = getattr(self._given, key), np.asarray(state[key])
            if torch.is_tensor(own):
                summed = summed.reshape(self._shapes[key])
                is_whole = not own.is_floating_point() and (summed == summed.round()).all()
                setattr(
                    self._given, key, torch.tensor(summed).to(own.device, torch.int64 if is_whole else torch.float64)
                )
            else:
                setattr(self._given, key, summed.reshape(self._shapes[key])[()])
        self.has_data = True
        try:
            return self.values()
        finally:
            self.reset()

    def sizes(self) -> Dict[str, int]:
        return {key: int(np.prod(shape)) for key, shape in self._shapes.items()}

    def _call(self, outputs: Any, targets: Any) -> None:
        if getattr(self, "_function", None):
            self._given.update(outputs, targets)
        else:  # a trial of the targets' form must leave nothing in the state
            copy.deepcopy(self._given).update(outputs, targets)

    def _try(self, outputs: Any, targets: Any) -> None:
        fresh = dict(vars(self._given))
        self._add(outputs, targets)
        named = getattr(self._given, "_defaults", None)  # where torchmetrics lists the states
        found = {key: getattr(self._given, key) for key in named} if named else vars(self._given)
        keeps_examples = any(
            isinstance(each, list) and each and (named or fresh.get(key) is not None) for key, each in found.items()
        )
        self._keys = [] if keeps_examples else [key for key, each in found.items() if _is_state(key, each, named)]
        self._shapes = {key: np.shape(each) for key, each in self._state().items()}
        self._sizes = {name: len(each) for name, each in self._computed().items()}
        self._add(each_tensor(lambda each: each / 2, outputs), targets)
        self._sizes = {name: len(each) for name, each in self._computed().items() if len(each) == self._sizes.get(name)}

    def _add(self, outputs: Any, targets: Any) -> None:
        self._function(outputs, targets)
        self.has_data = True

    def _computed(self) -> Dict[str, Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = self._given.compute()
        parts = result if isinstance(result, Mapping) else {None: result}
        try:
            return dict(
                flattened({self.name + ("" if key is None else f"_{key}"): _as_array(parts[key]) for key in parts})
            )
        except (TypeError, ValueError):
            hint = "Let its `compute` return a number, a tensor or a dictionary of them."
            raise Refusal(f"the metric {self.name!r} of build_metrics does not return numbers", hint) from None

    def _state(self) -> Dict[str, Any]:
        return {key: _as_array(getattr(self._given, key)) for key in self._keys}

    def _counted(self, state: Dict[str, Any]) -> Any:
        return state

    def _state_after(self, batch: Any) -> Dict[str, Any]:
        kept, self._given = self._given, copy.deepcopy(self._given)
        try:
            self._given.reset()
            self._add(*batch)
            return self._state()
        finally:
            self._given = kept


def own_metric(name: str, given: Any, outputs: Any, fitter: Fitter) -> OwnMetric:
    if not isinstance(given, type) and all(hasattr(given, method) for method in ("update", "compute", "reset")):
        return OwnMetricObject(name, copy.deepcopy(given), outputs, fitter)
    if isinstance(given, type) or not callable(given):
        hint = "Give a function of (outputs, targets), or an object with update, compute and reset."
        raise Refusal(f"the metric {name!r} of build_metrics is no function", hint)
    return OwnMetric(name, given, outputs, fitter)


def _is_state(key: str, value: Any, named: Any) -> bool:
    return bool(named) or (
        isinstance(value, (torch.Tensor, np.ndarray, np.number, int, float)) and not isinstance(value, bool)
    )


def _as_array(value: Any) -> Any:
    if value is None or isinstance(value, (str, tuple)):
        raise TypeError(type(value).__name__)
    return np.array(value.detach().cpu().double().numpy() if torch.is_tensor(value) else value, "float64")


def _joined(*batches: Any) -> Any:
    """Join batches that have the same structure."""
    first = batches[0]
    columns = []
    for batch in batches:
        tensors: Any = []
        each_tensor(lambda each, found=tensors: found.append(each) or each, batch)  # type: ignore[misc]
        columns.append(tensors)
    joined = iter([torch.cat(each) if each[0].dim() else each[0] for each in zip(*columns)])
    return each_tensor(lambda _: next(joined), first)
