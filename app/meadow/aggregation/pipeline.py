"""Runs the settings' strategy on a round's results."""

import importlib.util
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from meadow.aggregation.accumulator import Harvest
from meadow.errors import InputError, MeadowError
from meadow.runs.checkpoints import Checkpoint, trainable_mask
from meadow.settings import Strategy
from meadow.strategies import FedAvg, Update
from meadow.strategies.catalogue import BUILT_IN, NEED_ONLY_THE_MEAN
from meadow.trainer.errors import summary, user_line

DEVICE_OPTIONS = ("mu", "loss_before")
OWN_HINT = "docs/strategies.md shows how to write one."


class Aggregation:
    def __init__(self, setting: Strategy, code: Path) -> None:
        """`code` holds the run's copy of a strategy of the user's own."""
        self._name, self._code = Path(setting.name).name, code
        with self._blaming_the_user():
            kind = _import(code, *setting.own) if setting.own else BUILT_IN[setting.name]
            self._strategy = kind(**setting.options)
            self.device_options = dict(self._strategy.device_options())
        if unknown := self.device_options.keys() - DEVICE_OPTIONS:
            raise InputError(f"training.strategy: devices have no option {min(unknown)!r}", OWN_HINT)

    def harvest(self, current: Checkpoint) -> Harvest:
        return Harvest(len(current.weights), mean_only=self._name in NEED_ONLY_THE_MEAN)

    def advance(self, current: Checkpoint, updates: Sequence[Update]) -> Checkpoint:
        """A server's optimizer moves the trainable weights alone: it could make a variance negative."""
        strategy, trainable = self._strategy, trainable_mask(current.manifest)
        strategy.round, weights = current.round + 1, np.empty_like(current.weights)
        strategy.state.update({name: value.copy() for name, value in current.state.items()})
        with self._blaming_the_user(), np.errstate(all="ignore"):
            before = current.weights[trainable].astype(np.float64)
            weights[trainable] = self._checked(strategy.step(before, _part_of(updates, trainable)), len(before))
            if count := int(np.count_nonzero(~trainable)):
                weights[~trainable] = self._checked(strategy.combine(_part_of(updates, ~trainable)), count)
        if not np.isfinite(weights).all():
            problem = f"{self._name} gave NaN or infinity in round {strategy.round}"
            raise MeadowError(problem, "Lower its learning rate, or check its arithmetic.", "diverged")
        state = {name: np.asarray(value) for name, value in strategy.state.items()}
        if objects := [name for name, value in state.items() if value.dtype.hasobject or not isinstance(name, str)]:
            raise InputError(f"{self._name}: state[{objects[0]!r}] is not a named array of numbers", OWN_HINT)
        return replace(current, round=strategy.round, weights=weights, state=state)

    def _checked(self, weights: Any, size: int) -> Any:
        if np.shape(weights) != (size,):
            raise InputError(f"{self._name} returned the shape {np.shape(weights)}, not ({size},)", OWN_HINT)
        return weights

    @contextmanager
    def _blaming_the_user(self) -> Iterator[None]:
        try:
            yield
        except (MeadowError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            if self._name in BUILT_IN:
                raise
            place = user_line(error, str(self._code)) or "training.strategy"
            raise InputError(f"{place}: {summary(error)}", "Fix that, and start again.") from None


def average_metrics(reports: Iterable[tuple[Mapping[str, float], int]]) -> dict[str, float]:
    """Each metric over the devices that report it, weighted by their examples."""
    by_name: dict[str, list[tuple[float, int]]] = {}
    for metrics, examples in reports:
        for name, value in metrics.items():
            by_name.setdefault(name, []).append((value, examples))
    return {
        name: float(np.average([v for v, _ in pairs], weights=[n for _, n in pairs])) for name, pairs in by_name.items()
    }


def _part_of(updates: Sequence[Update], chosen: Any) -> list[Update]:
    chosen = slice(None) if chosen.all() else chosen  # a slice copies nothing
    return [replace(update, weights=update.weights[chosen]) for update in updates]


def _import(folder: Path, file: str, name: str) -> type[FedAvg]:
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # the folder is a run's inputs
    spec: Any = importlib.util.spec_from_file_location(f"meadow_user_{Path(file).stem}", folder / Path(file).name)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    kind = getattr(module, name, None)
    if not (isinstance(kind, type) and issubclass(kind, FedAvg)):
        raise InputError(f"training.strategy: {name} is not a subclass of meadow.strategies.FedAvg", OWN_HINT)
    return kind
