"""The released `Job` and `Duty`, over `RunConfig` and `RoundTask`."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from meadow.compat.aggregation import Aggregation
from meadow.protocol.replies import Failure, Result
from meadow.protocol.requests import Evaluate, Train
from meadow.rounds.metrics import pool
from meadow.rounds.round_task import Attempts, RoundTask, evaluate_request, train_request
from meadow.rounds.run_config import RunConfig
from meadow.trainer.wire import Packet


class Job(RunConfig):
    _aggregation_class = Aggregation

    def gpu_options(self, name: str) -> dict[str, Any]:
        return self.device_gpu.get(name, self.gpu)

    def training(self, number: int, name: str) -> dict[str, Any]:
        return train_request(self, number, name).model_dump(exclude_unset=True)

    def evaluation(self, number: int, name: str) -> dict[str, Any]:
        return evaluate_request(self, number, name).model_dump(exclude_unset=True)

    def evaluation_in_round(self, number: int, name: str) -> dict[str, Any]:
        return evaluate_request(self, number, name, for_report=number == self.settings.rounds).model_dump(
            exclude_unset=True
        )


class Strikes(Attempts):
    def pardon(self, names: Collection[str]) -> None:
        self.reset(names)


class _Arguments(Train, Evaluate, extra="allow"):
    """Any arguments, as a Duty could send."""


@dataclass
class Duty(RoundTask):
    op: str
    round: int
    fraction: float
    minimum: int
    rank: Callable[[str], int]
    arguments: Callable[[str], dict[str, Any]]
    read: Callable[[Packet | Failure], Result | Failure]
    most: float = math.inf
    keep: Callable[[str, Result], Result] = lambda _, result: result
    results: dict[str, Result] = field(default_factory=dict)
    strikes: Strikes = field(default_factory=Strikes)

    def __post_init__(self) -> None:
        self.attempts = self.strikes

    def place_of(self, name: str) -> int:
        return self.rank(name)

    def request_for(self, name: str) -> Train | Evaluate:
        return _Arguments.model_construct(**self.arguments(name))

    def result_of(self, reply: Packet | Failure) -> Result | Failure:
        return self.read(reply)

    def record(self, name: str, reply: Packet | Failure, described: int) -> Result | Failure:
        if isinstance(outcome := super().record(name, reply, described), Result):
            self.results[name] = outcome = self.keep(name, outcome)
        return outcome

    def metrics(self) -> dict[str, float]:
        return pool(self.figures(), {}).metrics
