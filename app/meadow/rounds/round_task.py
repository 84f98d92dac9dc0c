"""A round's training, or its evaluation: which devices are sampled, what each is asked, and which have answered."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from meadow.privacy.plan import later_rounds
from meadow.protocol.device_limits import SITTING_OUT
from meadow.protocol.replies import Failure, Figures, Result, read_evaluation, read_update
from meadow.protocol.requests import Evaluate, Train
from meadow.rounds.run_config import RunConfig
from meadow.runs.checkpoints import Checkpoint
from meadow.seeds import derive_seed
from meadow.trainer.wire import Packet

# How often a failure may happen in one round before asking again is pointless. Any other is final at once.
CHANCES = {"trainer_died": 3, "trainer_late": 2, "node_error": 2, "restarted": 3}
ABSENCES = ("offline", "late", "cut_off", "disk", *SITTING_OUT)  # never final: the round waits for these
GROWTH = 10  # how much a device's data may grow in a run, since a node that restarts reads its new files
NOT_SAMPLED = Failure("not_sampled", "it was not chosen for this round")
NO_EXAMPLES = Failure("no_examples", "it has no examples for this")

Value = TypeVar("Value")


class Attempts:
    """Counts each device's failures."""

    def __init__(self) -> None:
        self.failures: dict[str, Failure] = {}  # the latest of each device
        self.out: set[str] = set()  # the devices that are not to be asked again
        self._counts: Counter[str] = Counter()

    def add(self, name: str, failure: Failure) -> None:
        self.failures[name] = failure
        if failure.code not in ABSENCES:
            self._counts[name] += 1
            if self._counts[name] >= CHANCES.get(failure.code, 1):
                self.out.add(name)

    def reset(self, names: Collection[str]) -> None:
        for name in names:
            self.failures.pop(name, None)
            self._counts.pop(name, None)
            self.out.discard(name)


class RoundTask(ABC):
    share = 1.0  # of the able devices that were last chosen
    # Under secure aggregation:
    total: Figures | None = None  # the sum of the devices' figures, which their results lack
    only: frozenset[str] | None = None  # the devices of an earlier sum of this round
    is_skipped = False

    def __init__(self, op: str, number: int, fraction: float, minimum: int, most: float = math.inf) -> None:
        self.op, self.round = op, number
        self.fraction, self.minimum, self.most = fraction, minimum, most
        self.results: dict[str, Result] = {}  # without their weights
        self.attempts = Attempts()

    @abstractmethod
    def place_of(self, name: str) -> int:
        """Return a device's place in the order of sampling."""

    @abstractmethod
    def request_for(self, name: str) -> Train | Evaluate: ...

    @abstractmethod
    def result_of(self, reply: Packet | Failure) -> Result | Failure: ...

    @property
    def met(self) -> bool:
        """Whether enough devices have answered."""
        return len(self.results) >= self.minimum

    @property
    def part(self) -> str:
        """The part of a device's data that the task uses."""
        return "train" if self.op == "train" else "test"

    def choose(self, able: Collection[str]) -> list[str]:
        """Return the devices to ask now, or none if too few are left. Devices that have failed are chosen last."""
        free = [name for name in able if name not in self.results and name not in self.attempts.out]
        if len(free) + len(self.results) < self.minimum:
            return []
        wanted = max(self.minimum, int(min(self.fraction * len(able) + 0.5, self.most))) - len(self.results)
        self.share = (wanted + len(self.results)) / max(len(able), 1)
        return sorted(free, key=lambda name: (name in self.attempts.failures, self.place_of(name), name))[:wanted]

    def record(self, name: str, reply: Packet | Failure, described: int) -> Result | Failure:
        """Check a reply and count it. `described` is how many examples the device had when it joined."""
        return self.count(name, self.result_of(reply), described)

    def count(self, name: str, outcome: Result | Failure, described: int) -> Result | Failure:
        if isinstance(outcome, Result) and outcome.figures.examples > GROWTH * max(described, 100):
            claim = f"it claims {outcome.figures.examples:,} examples, and had {described:,} when it joined"
            outcome = Failure("rejected", claim, "If its data has grown so much, stop the run and resume it.")
        if isinstance(outcome, Failure):
            self.attempts.add(name, outcome)
        else:
            self.attempts.reset({name})
            self.results[name] = Result(outcome.figures)
        return outcome

    def figures(self) -> list[Figures]:
        return [self.total] if self.total else [self.results[name].figures for name in sorted(self.results)]

    def entry(self, name: str, absent: Mapping[str, Failure], able: Collection[str]) -> dict[str, Any]:
        """Return the device's figures for the round's line, or why it has none."""
        if name in self.results:
            return self.results[name].figures.to_json()
        unasked = NOT_SAMPLED if name in able else NO_EXAMPLES
        return (self.attempts.failures.get(name) or absent.get(name) or unasked).to_json()


class TrainingTask(RoundTask):
    """Trains the round after `current`."""

    def __init__(self, config: RunConfig, current: Checkpoint) -> None:
        super().__init__("train", current.round + 1, config.settings.fraction, config.minimums["train"])
        self._config, self._current = config, current

    def place_of(self, name: str) -> int:
        return derive_seed(self._config.settings.seed, "sample to train", self.round, name)

    def request_for(self, name: str) -> Train:
        part = train_request(self._config, self.round, name, self._current.line.get("steps", 0))
        is_sampled = self._config.settings.privacy and self.share < 1
        return part.model_copy(update={"chance": max(self.share, self.fraction)}) if is_sampled else part

    def result_of(self, reply: Packet | Failure) -> Result | Failure:
        return read_update(reply, len(self._current.weights))


class EvaluationTask(RoundTask):
    """Scores the weights of `current`. The final model is scored with what the report needs."""

    def __init__(self, config: RunConfig, current: Checkpoint, on_every_device: bool = False) -> None:
        settings, self._config = config.settings, config
        self.is_final = on_every_device or current.round == settings.rounds
        most = math.inf if self.is_final else settings.max_evaluate_devices
        fraction = 1.0 if on_every_device and settings.evaluate_fraction else settings.evaluate_fraction
        super().__init__("evaluate", current.round, fraction, config.minimums["evaluate"], most)

    def place_of(self, name: str) -> int:
        settings = self._config.settings
        # `patience` compares rounds, and sums over changing samples could be solved for one device's metrics.
        number = 0 if settings.patience or settings.secure_aggregation else self.round
        return derive_seed(settings.seed, "sample to evaluate", number, name)

    def request_for(self, name: str) -> Evaluate:
        return evaluate_request(self._config, self.round, name, for_report=self.is_final)

    def result_of(self, reply: Packet | Failure) -> Result | Failure:
        return read_evaluation(reply)


def train_request(config: RunConfig, number: int, name: str, steps_before: int = 0, alone: bool = False) -> Train:
    """Return what a device is asked in a round. Training `alone` leaves out the strategy's options."""
    settings = config.device_settings.get(name, config.settings)
    optional: dict[str, Any] = {} if alone else dict(config.aggregation.device_options)
    if steps_before:
        optional["steps_before"] = steps_before
    if config.is_check:
        optional["steps"] = 1
    elif settings.time_budget:
        optional["time_budget"] = settings.time_budget
    if settings.privacy:
        optional["later_rounds"] = later_rounds(settings, number)
    return Train(
        epochs=1 if config.is_check else value_in_round(settings.epochs, number),
        batch_size=value_in_round(settings.batch_size, number),
        learning_rate=value_in_round(settings.learning_rate, number),
        seed=derive_seed(settings.seed, "train", number, name),
        **optional,
    )


def evaluate_request(config: RunConfig, number: int, name: str, for_report: bool = False) -> Evaluate:
    """Return what a device is asked after a round. With `for_report`, it adds a confusion matrix."""
    settings = config.device_settings.get(name, config.settings)
    steps = 1 if config.is_check else value_in_round(settings.evaluate_steps, number)
    optional = {"confusion": True} if for_report and not config.is_check else {}
    return Evaluate(batch_size=value_in_round(settings.batch_size, number), steps=steps, **optional)


def value_in_round(setting: Value | dict[int, Value], number: int) -> Value:
    """Return a setting's value in a round. A schedule's entry holds from its round until the next entry."""
    if isinstance(setting, dict):
        return setting[max(start for start in setting if start <= number)]
    return setting
