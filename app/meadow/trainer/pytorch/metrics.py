"""Gathers a pass's metrics, with the sums behind them, so that the server can pool the devices exactly.

A step only keeps its outputs. The named metrics are computed for many steps at once, which costs far less.
"""

from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence, Tuple

import numpy as np
import torch

from meadow.trainer.metric_replies import MOST_VALUES, State, flattened, scalars_and_vectors
from meadow.trainer.metric_sums import Summed
from meadow.trainer.pytorch.metric_objects import MetricObject
from meadow.trainer.pytorch.own_metrics import OwnMetric
from meadow.trainer.pytorch.targets import Target

MOST_KEPT_VALUES = 1 << 16
MOST_KEPT_STEPS = 256


class Metrics:
    """Without arguments, this reports the steps' figures alone."""

    def __init__(
        self, module: Any = None, targets: Sequence[Target] = (), by_target: Callable[[Any], List[Any]] = list
    ) -> None:
        self._module, self._targets, self._by_target = module, targets, by_target
        self._named: Dict[str, Tuple[int, Any]] = {}  # the target's place, and a metric of metric_sums
        self._zeros: Dict[str, Dict[str, Any]] = {}  # the empty state of each that is no plain mean
        self._losses: Dict[str, Callable[[Any, Any, bool], Tuple[Any, Any]]] = {}
        # What each was made from: its target's place, and a loss, BY_LABEL or the arguments of `summed_metric`.
        self.origins: Dict[str, Tuple[int, Any]] = {}
        self._own: List[Tuple[OwnMetric, Optional[int]]] = []
        # Turns a step's loss, targets and count into the batch's mean loss and the number of examples it stands for.
        self.mean_loss: Callable[[Any, Any, int], Tuple[Any, Any]] = lambda loss, _, count: (loss, count)
        self.loss_stand_in: Optional[str] = None  # the figure to report as the loss, where a step gives none
        self.reset()

    def add_named(self, name: str, at: int, metric: Any) -> None:
        self._named[name] = at, metric
        if isinstance(metric, Summed):
            target = self._targets[at]
            blank = target.scored(torch.zeros((1, *target.shape)), target.made_up(1, "cpu"), False)
            self._zeros[name] = {key: np.zeros(np.shape(each)) for key, each in metric.sums(blank).items()}

    def add_loss(self, name: str, loss: Callable[[Any, Any, bool], Tuple[Any, Any]]) -> None:
        """Report the mean of `loss(outputs, targets, training)`, which gives a batch's mean and its weight."""
        self._losses[name] = loss

    def add_own(self, metric: OwnMetric, at: Optional[int] = None) -> None:
        """Report a metric of the user's, for the target at this place or else for all that the module returns."""
        self._own.append((metric, at))

    def reset(self) -> None:
        self._means: Dict[str, Any] = {}  # a total and a count
        self._states: Dict[str, Dict[str, Any]] = {}
        self._figures: List[Tuple[str, Any, Any]] = []  # a name, a mean and its weight
        self._kept: List[List[Any]] = []  # each step's outputs and then its targets, by target
        self._kept_values, self._training = 0, False
        for metric, _ in self._own:
            metric.reset()

    def update(self, outputs: Any, targets: Any, figures: Mapping[str, Any], count: int) -> None:
        """Count a step. `outputs` is None if a step of the user's own has computed the `figures`."""
        for name, value in figures.items():
            value = value.detach() if torch.is_tensor(value) else value
            is_ours = name == "loss" and outputs is not None
            mean, weight = self.mean_loss(value, targets, count) if is_ours else (value, count)
            self._figures.append((name, mean, weight))
        if outputs is not None:
            self._count_outputs(outputs, targets)
        if self._kept_values > MOST_KEPT_VALUES or len(self._figures) > MOST_KEPT_STEPS:
            self._add_up()

    def read(self) -> Dict[str, Any]:
        """Return the `metrics` and `vectors` since the last reset, with the `means` and `states` behind them."""
        self._add_up()
        means = {name: list(pair) for name, pair in self._means.items() if pair[1] > 0}
        if self.loss_stand_in in means:
            means.setdefault("loss", means[self.loss_stand_in])
        values = {name: total / count for name, (total, count) in means.items()}
        states = dict(self._states)
        values.update({name: self._named[name][1].result(state) for name, state in states.items()})
        for metric, _ in self._own:
            own, state = metric.values(), metric.state()
            values.update(own)
            if own and state and metric.is_mean:
                means[metric.name] = [float(state["total"]), float(state["count"])]
            elif state and not metric.is_mean and metric.has_data:
                states[metric.name] = state
        return dict(scalars_and_vectors(dict(flattened(values))), means=means, states=_as_far_as_fit(states))

    def results(self, states: Mapping[str, State]) -> Dict[str, Any]:
        """Return the `metrics` and `vectors` that these states give. A state that fits no metric is ignored."""
        values: Dict[str, Any] = {}
        objects = {each.name: each for each, _ in self._own if isinstance(each, MetricObject)}
        for name, state in states.items():
            sizes, zeros = {key: len(each) for key, each in state.items()}, self._zeros.get(name)
            if zeros and sizes == {key: each.size for key, each in zeros.items()}:
                shaped = {key: np.reshape(state[key], each.shape) for key, each in zeros.items()}
                values[name] = self._named[name][1].result(shaped)
            elif name in objects:
                values.update(objects[name].values_for(state))
        return scalars_and_vectors(dict(flattened(values)))

    def _count_outputs(self, outputs: Any, targets: Any) -> None:
        self._training = self._module.training
        if self._named:
            # A copy, since a view would keep all of a larger tensor, such as an RNN's every step.
            kept = [each.detach().clone() for each in self._by_target(outputs)] + self._by_target(targets)
            if self._kept and any(
                a.shape[1:] != b.shape[1:] or a.dtype != b.dtype for a, b in zip(kept, self._kept[0])
            ):
                self._add_up()  # `augment` mixes only some batches, or crops each to another size
            self._kept.append(kept)
            self._kept_values += sum(each.numel() for each in kept)
        if self._losses or self._own:
            with torch.no_grad():
                self._figures += [
                    (name, *loss(outputs, targets, self._training)) for name, loss in self._losses.items()
                ]
                for metric, at in self._own:
                    metric.update(*(each if at is None else self._by_target(each)[at] for each in (outputs, targets)))

    def _add_up(self) -> None:
        for name, value, weight in self._figures:
            self._add_mean(name, float(value), float(weight))
        if self._kept:
            joined, count = [torch.cat(each) for each in zip(*self._kept)], len(self._targets)
            with np.errstate(all="ignore"):  # a model that has diverged gives NaN
                self._add_named(joined[:count], [each.detach() for each in joined[count:]])
        self._figures, self._kept, self._kept_values = [], [], 0

    def _add_named(self, outputs: List[Any], targets: List[Any]) -> None:
        batches = [each.scored(output, y, self._training) for each, output, y in zip(self._targets, outputs, targets)]
        for name, (at, metric) in self._named.items():
            if isinstance(metric, Summed):
                state, sums = self._states.get(name, self._zeros[name]), metric.sums(batches[at])
                self._states[name] = {key: state[key] + sums[key] for key in state}
            elif len(batches[at].true):
                self._add_mean(name, float(metric(batches[at]).mean()), len(batches[at].true))

    def _add_mean(self, name: str, value: float, weight: float) -> None:
        if weight:  # the mean of no labelled place is NaN
            total, count = self._means.get(name, (0.0, 0.0))
            self._means[name] = total + value * weight, count + weight


def _as_far_as_fit(states: Mapping[str, Mapping[str, Any]]) -> Dict[str, State]:
    """Return the states as lists, without any that a reply has no room for."""
    kept, room = {}, MOST_VALUES
    for name, state in states.items():
        size = sum(np.size(each) for each in state.values())
        if size <= room:
            kept[name], room = {key: np.ravel(each).astype(float).tolist() for key, each in state.items()}, room - size
    return kept
