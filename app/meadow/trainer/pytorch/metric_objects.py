"""A metric of the user's that is an object with `update`, `compute` and `reset`, as those of torchmetrics are."""

import copy
import logging
import warnings
from typing import Any, Dict, Mapping

import numpy as np
import torch

from meadow.trainer.metric_replies import flattened
from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.own_functions import Fitter
from meadow.trainer.pytorch.own_metrics import OwnMetric, as_numbers

log = logging.getLogger(__name__)

NUMBERS = (torch.Tensor, np.ndarray, np.number, int, float)


def is_metric_object(given: Any) -> bool:
    return not isinstance(given, type) and all(hasattr(given, method) for method in ("update", "compute", "reset"))


class MetricObject(OwnMetric):
    """Its state is those of its attributes that `reset` sets to zero, if they alone decide its result."""

    is_mean = False

    def __init__(self, name: str, given: Any, outputs: Any, fitter: Fitter) -> None:
        target = fitter.targets[0]
        # torchmetrics takes a batch of logits for probabilities if they all happen to lie between 0 and 1.
        guesses = type(given).__module__.startswith("torchmetrics.classification")
        self._of_logits = target if guesses and target.logits and target.logits_in_training else None
        super().__init__(name, given, outputs, fitter)

    def reset(self) -> None:
        self._given.reset()
        self.has_data = False

    def values(self) -> Dict[str, Any]:
        return self._values_of(self._given) if self.has_data else {}

    def values_for(self, state: Mapping[str, Any]) -> Dict[str, Any]:
        """Return the values for a state that the server has summed, or none if the state does not fit."""
        sizes = {key: as_numbers(each).size for key, each in self._like.items()}
        if not sizes or sizes != {key: np.size(each) for key, each in state.items()}:
            return {}
        metric = self._fresh()
        for key, like in self._like.items():
            values = np.reshape(state[key], as_numbers(like).shape)
            is_float = like.is_floating_point() if torch.is_tensor(like) else np.asarray(like).dtype.kind == "f"
            values = values if is_float or (values % 1).any() else values.astype("int64")
            if torch.is_tensor(like):
                setattr(metric, key, torch.tensor(values).to(like.device, like.dtype if is_float else None))
            else:
                setattr(metric, key, values if isinstance(like, np.ndarray) else values.item())
        return self._values_of(metric)

    def _call(self, outputs: Any, targets: Any) -> None:
        if self._of_logits and torch.is_tensor(outputs):
            outputs = outputs.sigmoid() if self._of_logits.form == "binary" else outputs.softmax(self._of_logits.axis)
        # A trial of the targets' form must leave nothing behind.
        (self._given if hasattr(self, "_function") else self._fresh()).update(outputs, targets)

    def _try(self, outputs: Any, targets: Any) -> None:
        names = getattr(self._given, "_defaults", None) or vars(self._given)  # torchmetrics lists its states
        keys = [name for name in names if _is_zero(getattr(self._given, name))]
        self._add(outputs, targets)
        first = self._computed(self._given)
        self._add(map_tensors(lambda each: each / 2, outputs), targets)
        second = self._computed(self._given)
        # A result that grows with the data, such as a curve, may show single examples.
        self._sizes = {name: len(each) for name, each in second.items() if len(each) == len(first.get(name, ()))}
        self._like = {key: copy.deepcopy(getattr(self._given, key)) for key in keys}
        again = self.values_for(self._state())
        if not all(np.allclose(again.get(name, np.inf), second[name], equal_nan=True) for name in self._sizes):
            self._like = {}

    def _add(self, outputs: Any, targets: Any) -> None:
        self._function(outputs, targets)
        self.has_data = True

    def _fresh(self) -> Any:
        metric = copy.deepcopy(self._given)
        metric.reset()
        return metric

    def _values_of(self, metric: Any) -> Dict[str, Any]:
        try:
            return {name: each for name, each in self._computed(metric).items() if len(each) == self._sizes.get(name)}
        except Exception as error:  # R², for one, needs two examples
            log.debug("the metric %r has no result: %s", self.name, error)
            return {}

    def _computed(self, metric: Any) -> Dict[str, Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = metric.compute()
        parts = {f"{self.name}_{key}": result[key] for key in result} if isinstance(result, Mapping) else None
        return dict(flattened({name: self._numbers(each) for name, each in (parts or {self.name: result}).items()}))

    def _state(self) -> Dict[str, Any]:
        return {key: as_numbers(getattr(self._given, key)) for key in self._like}

    def _counted(self, state: Dict[str, Any]) -> Any:
        return state

    def _state_after(self, batch: Any) -> Dict[str, Any]:
        kept, self._given = self._given, self._fresh()
        try:
            self._add(*batch)
            return self._state()
        finally:
            self._given = kept

    def _test(self, outputs: Any, targets: Any) -> None:
        if self._like:
            super()._test(outputs, targets)


def _is_zero(value: Any) -> bool:
    return isinstance(value, NUMBERS) and not isinstance(value, bool) and not as_numbers(value).any()
