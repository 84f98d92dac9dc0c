"""From the devices' replies to the next weights: through the stages, into the sum, and through the strategy."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from meadow.aggregation.piecewise_step import has_state_by_weight, step_in_pieces
from meadow.aggregation.stages import Options, stage_class
from meadow.aggregation.user_strategy import OWN_HINT, import_strategy
from meadow.errors import InputError, MeadowError
from meadow.protocol.replies import Failure, Result, all_finite
from meadow.runs.checkpoints import Checkpoint, Flat, as_bytes, trainable_mask
from meadow.settings import Strategy
from meadow.strategies.catalogue import BUILT_IN, ELEMENTWISE, NEED_ONLY_THE_MEAN
from meadow.strategies.fedavg import RunningMean, Update
from meadow.trainer.errors import summary, user_line
from meadow.trainer.wire import Packet

DEVICE_OPTIONS = ("mu", "loss_before")
STEP_IN_PIECES_FROM = 1 << 20  # weights
SUM_ON_DISK_FROM = 1 << 23


class Accumulator:
    """Collects a round's updates. With `mean_only` it keeps their sum alone, so memory does not grow with the fleet."""

    def __init__(
        self,
        size: int,
        mean_only: bool,
        importance_of: Callable[[str], float] | None = None,
        scratch: Path | None = None,
    ) -> None:
        """The sum of a large model keeps its rounding errors in the folder `scratch`."""
        self._importance_of = importance_of
        self._mean = RunningMean(size, scratch if size >= SUM_ON_DISK_FROM else None) if mean_only else None
        self._kept: dict[str, Update] = {}

    def add(self, results: Iterable[tuple[str, Result]]) -> None:
        for name, result in results:
            assert result.weights is not None
            figures, importance = result.figures, self._importance_of(name) if self._importance_of else 1.0
            update = Update(name, result.weights, figures.examples, figures.metrics, figures.done or 1.0, importance)
            if self._mean:
                self._mean.add(update.weights, update.mean_weight)
            else:
                self._kept[name] = update
            del result, update  # before the next arrives

    def updates(self, consume: bool = False) -> list[Update]:
        """With `consume`, the accumulator gives up its memory, and is of no further use."""
        if self._mean:
            return [Update("all", self._mean.value(in_place=consume), 1)]
        return [self._kept.pop(name) if consume else self._kept[name] for name in sorted(self._kept)]


class Stages:
    """The server's side of a run's stages."""

    def __init__(self, options: Mapping[str, Options], start: Checkpoint) -> None:
        self._stages = {name: stage_class(name)(each, start.manifest) for name, each in options.items()}
        for name, stage in self._stages.items():
            stage.state.update(start.stage_state.get(name, {}))
        self._on_the_mean = [stage for stage in self._stages.values() if stage.needs_the_mean()]
        live = {name: stage.state for name, stage in self._stages.items() if stage.state}
        self._start_from(replace(start, stage_state=live))  # so an array that a stage replaces is freed

    @property
    def current(self) -> Checkpoint:
        return self._current

    def request(self, name: str) -> Packet:
        """Return the current weights as they go to a device, with each stage's options as the header."""
        options, blobs = {}, {"weights": self.whole}
        for key, stage in reversed(self._stages.items()):
            options[key], blobs = stage.write_request(name, blobs, self._current)
            if blobs.get("weights", self.whole) is not self.whole:  # a device that lacks them is sent `whole`
                raise ValueError(f"the stage {key} may change the weights only in finish_round")
        return Packet(options, blobs)

    def receive(self, name: str, reply: Packet | Failure) -> Packet | Failure:
        """Return a device's reply with its update as plain weights."""
        for stage in self._stages.values():
            reply = stage.read_reply(name, reply, self._current)
        return reply

    def combine(self, accumulator: Accumulator) -> list[Update]:
        """Return the updates for the strategy. This uses up the accumulator."""
        updates = accumulator.updates(consume=True)
        for stage in self._on_the_mean:
            (mean,) = updates
            updates = [replace(mean, weights=stage.read_mean(mean.weights, self._current))]
        return updates

    def advance(self, aggregated: Checkpoint) -> Checkpoint:
        """Return the checkpoint that the run keeps, and send its weights from now on."""
        for stage in reversed(self._stages.values()):
            aggregated = stage.finish_round(aggregated, self._current)
        state = {name: dict(stage.state) for name, stage in self._stages.items() if stage.state}
        self._start_from(replace(aggregated, stage_state=state))
        return self._current

    def notices(self) -> list[str]:
        return [text for stage in self._stages.values() for text in stage.notices()]

    def _start_from(self, checkpoint: Checkpoint) -> None:
        """Keep the weights once, as a view of the bytes that are sent. So no stage or strategy can change them."""
        self.whole = as_bytes(checkpoint.weights)
        self._current = replace(checkpoint, weights=np.frombuffer(self.whole, checkpoint.weights.dtype))


class Aggregation:
    """Applies the run's strategy, and checks what it returns."""

    def __init__(self, setting: Strategy, code: Path) -> None:
        """`code` holds the run's copy of a strategy of the user's own."""
        self._name, self._code = Path(setting.name).name, code
        self.mean_only = self._name in NEED_ONLY_THE_MEAN
        with self._naming_the_users_line():
            kind = import_strategy(code, *setting.own) if setting.own else BUILT_IN[setting.name]
            self._strategy = kind(**setting.options)
            self.device_options = dict(self._strategy.device_options())
        if unknown := self.device_options.keys() - DEVICE_OPTIONS:
            raise InputError(f"training.strategy: devices have no option {min(unknown)!r}", OWN_HINT)
        if not isinstance(mu := self.device_options.get("mu") or 0, Real):
            raise InputError(f"training.strategy: the device option mu is {mu!r}, not a number", OWN_HINT)

    def advance(self, current: Checkpoint, updates: Sequence[Update], in_place: bool = False) -> Checkpoint:
        """Return the next checkpoint. With `in_place`, this may overwrite the strategy's state in `current`."""
        strategy = self._strategy
        strategy.round = current.round + 1
        with self._naming_the_users_line(), np.errstate(all="ignore"):
            if (
                len(current.weights) >= STEP_IN_PIECES_FROM
                and self._name in ELEMENTWISE
                and has_state_by_weight(current)
            ):
                weights, state = step_in_pieces(strategy, current, updates, in_place)
            else:
                weights, state = self._step(current, updates), strategy.state
        if not all_finite(weights):
            problem = f"{self._name} gave NaN or infinity in round {strategy.round}"
            raise MeadowError(problem, "Lower its learning rate, or check its arithmetic.", "diverged")
        state = {name: np.asarray(value) for name, value in state.items()}
        if objects := [name for name, value in state.items() if value.dtype.hasobject or not isinstance(name, str)]:
            raise InputError(f"{self._name}: state[{objects[0]!r}] is not a named array of numbers", OWN_HINT)
        return replace(current, round=strategy.round, weights=weights, state=state)

    def _step(self, current: Checkpoint, updates: Sequence[Update]) -> Flat:
        """Statistics skip the strategy's step, which could make a variance negative."""
        strategy, trainable, weights = self._strategy, trainable_mask(current.manifest), np.empty_like(current.weights)
        strategy.state.update({name: value.copy() for name, value in current.state.items()})
        before = current.weights[trainable].astype(np.float64)
        weights[trainable] = self._checked(strategy.step(before, _part_of(updates, trainable)), len(before))
        if count := int(np.count_nonzero(~trainable)):
            weights[~trainable] = self._checked(strategy.combine(_part_of(updates, ~trainable)), count)
        return weights

    def _checked(self, weights: Any, size: int) -> Any:
        if np.shape(weights) != (size,):
            raise InputError(f"{self._name} returned the shape {np.shape(weights)}, not ({size},)", OWN_HINT)
        return weights

    @contextmanager
    def _naming_the_users_line(self) -> Iterator[None]:
        try:
            yield
        except (MeadowError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            if self._name in BUILT_IN:
                raise
            place = user_line(error, str(self._code)) or "training.strategy"
            raise InputError(f"{place}: {summary(error)}", "Fix that, and start again.") from None


def _part_of(updates: Sequence[Update], chosen: Any) -> list[Update]:
    chosen = slice(None) if chosen.all() else chosen  # a slice copies nothing
    return [replace(update, weights=update.weights[chosen]) for update in updates]
