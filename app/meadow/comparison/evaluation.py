"""Some models' scores on the same examples, with what is known of whether they held those out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from meadow.comparison.metric_terms import MetricTerms
from meadow.comparison.metrics import Metrics
from meadow.comparison.scores import Answer, Difference, Scores, Serving, Version
from meadow.comparison.stored_model import StoredModel
from meadow.protocol.replies import Failure
from meadow.rounds.failures import by_reason
from meadow.runs.origin import place_of

BY_HAND = "Judge the model on new data with fleet evaluate --data, and publish it with plain fleet publish."
UNKNOWN_ON_A_DEVICE = {
    "no_record": Failure(
        "held_out_unknown",
        "it has no record of which examples one of the models trained on",
        "It counts again for models that are trained from now on.",
    ),
    "nothing_newer": Failure(
        "held_out_unknown",
        "a model began from weights that may have trained on any of its examples",
        "Test examples that arrive from now on will count.",
    ),
}
TOO_FEW = "There are too few independent examples to tell a difference from chance."


@dataclass
class Evaluation:
    models: Sequence[StoredModel]
    scores: Scores
    left_out: dict[str, Failure]
    unknown: list[str] = field(default_factory=list)  # why it is not known what the models held out
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_fleet(
        cls,
        models: Sequence[StoredModel],
        metrics: Metrics,
        answers: dict[str, Answer],
        failures: Mapping[str, Failure],
    ) -> Self:
        unknown, doubts = doubts_of(models, {name: each.measured.unknown for name, each in answers.items()})
        return cls(models, Scores(metrics, answers), {**failures, **doubts}, unknown)

    @property
    def devices(self) -> list[str]:
        """Those whose examples count."""
        return sorted(self.scores.answers.keys() - self.left_out.keys())

    def shared(self, model: int) -> Serving:
        """Return the shared model, on the devices that have scored it."""
        return {name: Version(model) for name in self.devices if self.scores.answers[name].has(Version(model))}

    def to_json(self, live: int | None, differences: Mapping[tuple[int, int], Difference | None]) -> dict[str, Any]:
        """`live` is the index of the live model, and `differences` has a key for each model and its baseline."""
        metrics, found = self.scores.metrics, {pair: each for pair, each in differences.items() if each}
        return {
            "models": [self._model(at) | {"live": at == live} for at in range(len(self.models))],
            "examples": self.scores.examples(self.shared(0)),
            "held_out": "unknown" if self.unknown else "known",
            "metric": metrics.tested,
            "higher_is_better": metrics.formula.higher_is_better,
            "differences": [{"model": at, "against": other} | each.to_json() for (at, other), each in found.items()],
            "left_out": {name: why.to_json() for name, why in sorted(self.left_out.items())},
            "notes": self._notes() + [TOO_FEW] * any(each.uncertainty is None for each in found.values()),
        }

    def _model(self, at: int) -> dict[str, Any]:
        model, scores, devices = self.models[at], self.scores, {}
        for name, version in self.shared(at).items():
            own, answer = Version(at, True), scores.answers[name]
            devices[name] = {
                "examples": answer.measured.examples,
                "metrics": scores.results({name: version}),
                "personal": scores.results({name: own}) if answer.has(own) else None,
            }
        named = {"run": model.id, "round": model.round, "name": model.record.get("name")}
        return named | {"metrics": scores.results(self.shared(at)), "devices": devices}

    def _notes(self) -> list[str]:
        scores, first = self.scores, self.shared(0)
        notes = [f"It is not known what was held out, so the figures may be too good: {why}." for why in self.unknown]
        if (offered := sum(scores.answers[name].measured.test_examples for name in first)) > scores.examples(first):
            notes.append(f"Of {offered:,} test examples, {scores.examples(first):,} were held out by every model.")
        if first and scores.result(first, scores.metrics.tested) is None:
            notes.append("The metric {}. {}".format(*why_undefined(scores.metrics)))
        return [*notes, *self.notes, *scores.metrics.notes()]


def doubts_of(models: Sequence[StoredModel], said: Mapping[str, str | None]) -> tuple[list[str], dict[str, Failure]]:
    """Return why it is not known what the models held out, and the devices to leave out.

    A device that has `said` that it does not know is left out, unless none knows.
    """
    unknown = []
    for model in models:
        if (place := place_of(model.record)) != "devices":
            made = "on one machine, whose data may be on the devices too" if place else "by Meadow 0.2"
            unknown.append(f"{model} was trained {made}")
    doubts = {name: UNKNOWN_ON_A_DEVICE[why] for name, why in sorted(said.items()) if why}
    if not unknown and len(doubts) < len(said):
        return [], doubts
    return unknown or [f"on {line}" for line in by_reason(doubts)], {}


def why_undefined(metrics: MetricTerms) -> tuple[str, str]:
    """Return why the tested metric has no value, and what to do."""
    problem = f"{metrics.tested} is undefined on the held-out examples"
    if metrics.targets[0]["kind"] != "anomalies":
        return f"{problem}, which are all alike", "Add data, or name another metric."
    hint = "Label some test examples of each kind. Or name the metric loss, which only shows a better reconstruction."
    return f"{problem}: it needs labelled anomalies and normal examples, or a completed run's threshold", hint
