"""One round's training, or its evaluation: whom to ask, who has delivered, and whether that is enough."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from meadow.protocol.replies import Failure, Figures, Result
from meadow.rounds.metrics import pool
from meadow.trainer.wire import Packet

# How often a failure may happen in one round before asking again is pointless. Any other is final at once.
CHANCES = {"trainer_died": 3, "trainer_late": 2, "node_error": 2}
ABSENCES = ("offline", "late", "cut_off", "disk")  # these are waited out instead
GROWTH = 10  # a node that restarts finds the data that it has collected since
NOT_SAMPLED = Failure("not_sampled", "it was not chosen for this round")
NO_EXAMPLES = Failure("no_examples", "it has no examples for this")


class Strikes:
    def __init__(self) -> None:
        self.failures: dict[str, Failure] = {}  # the latest of each device
        self.out: set[str] = set()
        self._counts: Counter[str] = Counter()

    def add(self, name: str, failure: Failure) -> None:
        self.failures[name] = failure
        if failure.code not in ABSENCES:
            self._counts[name] += 1
            if self._counts[name] >= CHANCES.get(failure.code, 1):
                self.out.add(name)

    def pardon(self, names: Collection[str]) -> None:
        for name in names:
            self.failures.pop(name, None)
            self._counts.pop(name, None)
            self.out.discard(name)


@dataclass
class Duty:
    op: str  # train or evaluate
    round: int
    fraction: float
    minimum: int
    rank: Callable[[str], int]  # the order in which devices are sampled
    arguments: Callable[[str], dict[str, Any]]
    read: Callable[[Packet | Failure], Result | Failure]
    most: float = math.inf
    keep: Callable[[str, Result], Result] = lambda _, result: result  # takes each that counts, and leaves the rest
    results: dict[str, Result] = field(default_factory=dict)
    strikes: Strikes = field(default_factory=Strikes)

    @property
    def met(self) -> bool:
        return len(self.results) >= self.minimum

    @property
    def part(self) -> str:
        return "train" if self.op == "train" else "test"

    def choose(self, able: Collection[str]) -> list[str]:
        """Nobody while the minimum is out of reach. After a shortfall, others stand in for those who failed."""
        free = [name for name in able if name not in self.results and name not in self.strikes.out]
        if len(free) + len(self.results) < self.minimum:
            return []
        wanted = max(self.minimum, int(min(self.fraction * len(able) + 0.5, self.most))) - len(self.results)
        return sorted(free, key=lambda name: (name in self.strikes.failures, self.rank(name), name))[:wanted]

    def record(self, name: str, reply: Packet | Failure, described: int) -> Result | Failure:
        outcome = self.read(reply)
        if isinstance(outcome, Result) and outcome.figures.examples > GROWTH * max(described, 100):
            claim = f"it claims {outcome.figures.examples:,} examples, and had {described:,} when it joined"
            outcome = Failure("rejected", claim, "If its data has grown so much, stop the run and resume it.")
        if isinstance(outcome, Failure):
            self.strikes.add(name, outcome)
        else:
            self.strikes.pardon({name})
            self.results[name] = outcome = self.keep(name, outcome)
        return outcome

    def figures(self) -> list[Figures]:
        return [self.results[name].figures for name in sorted(self.results)]

    def metrics(self) -> dict[str, float]:
        """Without Keras at hand, only means are pooled. See `pool`."""
        return pool(self.figures(), lambda _: {}).metrics

    def entry(self, name: str, absent: Mapping[str, Failure], able: Collection[str]) -> dict[str, Any]:
        """The device's figures for the round's line, or why it has none."""
        if name in self.results:
            return self.results[name].figures.to_json()
        failure = self.strikes.failures.get(name) or absent.get(name) or (NOT_SAMPLED if name in able else NO_EXAMPLES)
        return failure.to_json()
