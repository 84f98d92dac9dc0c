"""The devices' verdicts on some models: what an Evaluation is where the devices send no scores."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from meadow.comparison.combined_test import POINTS, Vote, is_better, is_worse, total
from meadow.comparison.evaluation import doubts_of, why_undefined
from meadow.comparison.metric_terms import MetricTerms
from meadow.comparison.scores import Serving, Version
from meadow.comparison.stored_model import StoredModel
from meadow.comparison.verdict_asking import VerdictAnswer
from meadow.protocol.replies import Failure
from meadow.protocol.verdict_reply import DeviceVerdict

WORDS = {grade: grade.replace("_", " ") for grade in (*POINTS, "undefined")}
WORDS |= {"same": "the same", "too_few": "untested for too few examples"}


@dataclass(frozen=True)
class Poll:
    """Each device's verdict on one pair of models, and its number of examples."""

    verdicts: Mapping[str, DeviceVerdict]
    examples: Mapping[str, int]

    def votes(self, less_margin: bool = False) -> list[Vote]:
        grades = {name: each.less_margin if less_margin else each.grade for name, each in self.verdicts.items()}
        return [Vote(grade, self.examples[name]) for name, grade in grades.items() if grade in POINTS]

    @property
    def outcome(self) -> str:
        """`better` or `worse` beyond chance, or else `undecided`."""
        return "better" if is_better(self.votes()) else "worse" if is_worse(self.votes()) else "undecided"

    @property
    def reaches_margin(self) -> bool:
        return total(self.votes(less_margin=True)) >= 0

    @property
    def is_undefined(self) -> bool:
        return all(each.grade == "undefined" for each in self.verdicts.values())

    def __str__(self) -> str:
        """As in `better on 2 devices and maybe worse on 1`."""
        counts = Counter[str](each.grade for each in self.verdicts.values())
        grades = [grade for grade in WORDS if counts[grade]]
        parts = [f"{WORDS[grade]} on {counts[grade]:,}" for grade in grades]
        parts[0] += " device" + "s" * (counts[grades[0]] > 1)
        return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))

    def to_json(self) -> dict[str, Any]:
        return dict.fromkeys(("difference", "low", "high")) | {
            "beyond_chance": self.outcome != "undecided",
            "verdict": self.outcome,
            "devices": {name: each.grade for name, each in self.verdicts.items()},
            "much_worse_on": [name for name, each in self.verdicts.items() if each.much_worse],
        }


@dataclass
class VerdictEvaluation:
    models: Sequence[StoredModel]
    metrics: MetricTerms
    answers: dict[str, VerdictAnswer]
    left_out: dict[str, Failure]
    why: str  # there are no scores
    unknown: list[str] = field(default_factory=list)  # why it is not known what the models held out
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_fleet(
        cls,
        models: Sequence[StoredModel],
        metrics: MetricTerms,
        answers: dict[str, VerdictAnswer],
        failures: Mapping[str, Failure],
        why: str,
    ) -> Self:
        unknown, doubts = doubts_of(models, {name: each.judged.unknown for name, each in answers.items()})
        return cls(models, metrics, answers, {**failures, **doubts}, why, unknown)

    @property
    def devices(self) -> list[str]:
        """Those whose verdicts count."""
        return sorted(self.answers.keys() - self.left_out.keys())

    @property
    def examples(self) -> int:
        return sum(self.answers[name].judged.examples for name in self.devices)

    def shared(self, model: int) -> Serving:
        """Return the shared model, on the devices that have tried it."""
        return {name: Version(model) for name in self.devices if self.answers[name].has(Version(model))}

    def poll(self, new: Serving, old: Serving) -> Poll:
        """Return the verdicts of the devices of `new`."""
        verdicts = {name: self.answers[name].on(new[name], old[name]) for name in sorted(new)}
        return Poll(verdicts, {name: self.answers[name].judged.examples for name in verdicts})

    def to_json(self, live: int | None, polls: Mapping[tuple[int, int], Poll]) -> dict[str, Any]:
        """`live` is the index of the live model, and `polls` has a key for each model and its baseline."""
        found = {pair: each for pair, each in polls.items() if not each.is_undefined}
        notes = [f"It is not known what was held out, so the verdicts may be wrong: {why}." for why in self.unknown]
        if self.devices and polls and not found:
            notes.append("The metric {}. {}".format(*why_undefined(self.metrics)))
        return {
            "models": [self._model(at) | {"live": at == live} for at in range(len(self.models))],
            "examples": self.examples,
            "held_out": "unknown" if self.unknown else "known",
            "metric": self.metrics.tested,
            "higher_is_better": self.metrics.formula.higher_is_better,
            "scores_withheld": self.why,
            "differences": [{"model": at, "against": other} | each.to_json() for (at, other), each in found.items()],
            "left_out": {name: why.to_json() for name, why in sorted(self.left_out.items())},
            "notes": [*notes, *self.notes, *self.metrics.notes()],
        }

    def _model(self, at: int) -> dict[str, Any]:
        model = self.models[at]
        devices: dict[str, Any] = {
            name: {"examples": self.answers[name].judged.examples, "metrics": {}, "personal": None}
            for name in self.shared(at)
        }
        recorded = model.record["metrics"] if model.round == model.record["model_round"] else {}
        named = {"run": model.id, "round": model.round, "name": model.record.get("name")}
        return named | {"metrics": {}, "metrics_in_its_run": recorded, "devices": devices}
