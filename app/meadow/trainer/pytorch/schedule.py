"""Carries learning-rate schedulers on across rounds, while the optimizer starts afresh in each.

A scheduler can only move forwards, one step at a time. So a second optimizer, which never trains, follows the
schedulers, and its settings are copied to the one that does.
"""

import copy
import warnings
from typing import Any, Callable, Dict, List, Tuple

SCHEDULED = ("lr", "momentum", "betas", "weight_decay")  # some optimizers keep their own state in other keys

Settings = List[Dict[str, Any]]  # of each parameter group


class Schedule:
    def __init__(self, build: Callable[[], Tuple[List[Any], List[Any]]]) -> None:
        """`build` returns new optimizers and their schedulers."""
        self._build = build
        self._optimizers: List[Any] = []
        self._schedulers: List[Any] = []
        self._first = 0
        self._known: List[Settings] = []  # from the step `_first` on. The next round may start at any of them

    def start_round(self, step: int) -> None:
        if not self._known or step < self._first:
            self._optimizers, self._schedulers = self._build()
            self._first, self._known = 0, [self._settings()]
        while self._first + len(self._known) <= step:
            self._first, self._known = self._first + len(self._known), [self._next()]
        self._first, self._known = step, self._known[step - self._first :]

    def apply(self, step: int, groups: List[Dict[str, Any]]) -> None:
        while self._first + len(self._known) <= step:
            self._known.append(self._next())
        for group, settings in zip(groups, self._known[step - self._first]):
            group.update(settings)

    def _next(self) -> Settings:
        # The number of steps in a run is not known ahead, so a schedule that has an end stays at its last rate.
        if any(each.last_epoch + 1 >= each.total_steps for each in self._schedulers if hasattr(each, "total_steps")):
            return self._settings()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the optimizer has taken no step
            for scheduler in self._schedulers:
                scheduler.step()
        return self._settings()

    def _settings(self) -> Settings:
        groups = (group for optimizer in self._optimizers for group in optimizer.param_groups)
        return [{key: copy.deepcopy(group[key]) for key in SCHEDULED if key in group} for group in groups]
