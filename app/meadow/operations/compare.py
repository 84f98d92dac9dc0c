"""The operation `compare`: scores a candidate against what each device is meant to serve, and gives a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from meadow.comparison.asking import Asker
from meadow.comparison.evaluation import Evaluation
from meadow.comparison.fleet_verdict import judge_verdicts
from meadow.comparison.metrics import Metrics
from meadow.comparison.scores import Answer, Version
from meadow.comparison.stored_model import StoredModel
from meadow.comparison.verdict import Verdict, across_frameworks, first_verdict, judge
from meadow.comparison.verdict_asking import Pair, VerdictAnswer, VerdictAsker, who_refused_scores, why_no_scores
from meadow.comparison.verdict_evaluation import VerdictEvaluation
from meadow.errors import InputError
from meadow.export.personal_weights import CODE, TUNE_AGAIN
from meadow.live.publications import LiveRecord, Publication, read_live
from meadow.live.state import ModelId, ServerState
from meadow.protocol.replies import Failure
from meadow.rounds.link import Link
from meadow.runs.history import Progress

NO_PERSONAL_MODEL = Failure(CODE, "it lacks the weights of its personal model", TUNE_AGAIN)
ONLY_SHARED = "Only the shared models were compared: under privacy, a device says nothing of its personal model."
FIRST = Verdict("first", "No model is live yet.")

AnyAnswer = TypeVar("AnyAnswer", Answer, VerdictAnswer)


def compare(
    state: ServerState,
    link: Link,
    progress: Progress,
    candidate: Sequence[Any],
    metric: str | None = None,
    margin: float | None = 0,
    shared: bool = False,
) -> dict[str, Any]:
    """With `shared`, no device would get its personal model of the candidate. The candidate is the first model."""
    if not 0 <= (margin := margin or 0) < math.inf:
        raise InputError(f"the margin {margin:g} is not 0 or more", "Give how much better the new model must be.")
    record, devices = read_live(state), sorted(link.devices().known)
    served = _publications(record, devices)
    ids = [ModelId(*candidate), *dict.fromkeys(each.model for each in sorted(served.values(), key=lambda p: -p.time))]
    models = [StoredModel(state.model(each), each.round) for each in ids]
    metrics = Metrics(models, metric)

    has_personal = any(model.has_personal(name) for model in models for name in devices)
    is_hidden = has_personal and any(model.is_private for model in models)

    def version(at: int, name: str, only_shared: bool) -> Version:
        return Version(at, not (only_shared or is_hidden) and models[at].has_personal(name))

    new = {name: version(0, name, shared) for name in devices}
    old = {name: version(ids.index(each.model, 1), name, each.shared) for name, each in served.items()}
    live = ids.index(record.live.model, 1) if record.live and record.live.model in ids[1:] else None
    comparison = _Comparison(models, metrics, new, old, margin, record, live, [ONLY_SHARED] * (is_hidden and bool(old)))
    if not (why := why_no_scores(models)):
        asker = Asker(link, progress, models, metrics)
        answers, failures = asker.ask({name: _with_shared(new[name], old.get(name, new[name])) for name in devices})
        if not (why := who_refused_scores(failures)):
            return comparison.by_scores(asker, answers, failures)
    return comparison.by_verdicts(VerdictAsker(link, progress, models, metrics), why)


@dataclass
class _Comparison:
    models: list[StoredModel]
    metrics: Metrics
    new: dict[str, Version]  # what each device would serve
    old: dict[str, Version]  # what it is meant to serve now. Empty if no model is live
    margin: float
    record: LiveRecord
    live: int | None
    notes: list[str]

    def by_scores(self, asker: Asker, answers: dict[str, Answer], failures: dict[str, Failure]) -> dict[str, Any]:
        failures |= _settle_missing_personal(answers, self.new, self.old, self.record)
        evaluation = Evaluation.of_fleet(self.models, self.metrics, answers, failures)
        evaluation.notes += self.notes
        new, old, scores, differences = {name: self.new[name] for name in answers}, self.old, evaluation.scores, {}
        if old:
            asker.linearise(scores, [{name: each[name] for name in evaluation.devices} for each in (new, old)])
        for at in range(1, len(self.models)):
            differences[0, at] = scores.difference({name: new[name] for name in evaluation.shared(at)}, old)
        verdict = across_frameworks(self.models, answers, old)
        verdict = verdict or (judge(evaluation, new, old, self.margin) if old else first_verdict(evaluation, new))
        return evaluation.to_json(self.live, differences) | {"verdict": verdict.to_json(self.metrics.tested)}

    def by_verdicts(self, asker: VerdictAsker, why: str) -> dict[str, Any]:
        pairs = {name: _pairs(each, self.old[name]) if self.old else [] for name, each in self.new.items()}
        answers, failures = asker.ask_for_verdicts(pairs, self.margin)
        failures |= _settle_missing_personal(answers, self.new, self.old, self.record) if self.old else {}
        evaluation = VerdictEvaluation.of_fleet(self.models, self.metrics, answers, failures, why)
        evaluation.notes += self.notes
        new, old = {name: self.new[name] for name in answers}, self.old
        polls = {
            (0, at): evaluation.poll({name: new[name] for name in evaluation.shared(at)}, old)
            for at in range(1, len(self.models))
        }
        verdict = across_frameworks(self.models, answers, old)
        verdict = verdict or (judge_verdicts(evaluation, new, old, self.margin) if old else FIRST)
        return evaluation.to_json(self.live, polls) | {"verdict": verdict.to_json(self.metrics.tested)}


def _pairs(new: Version, old: Version) -> list[Pair]:
    """Return the pair that decides, the pair for a device that has lost its old weights, and the shared models."""
    return sorted({(new, old), (new, Version(old.model)), (Version(new.model), Version(old.model))})


def _publications(record: LiveRecord, devices: Sequence[str]) -> dict[str, Publication]:
    """Return what each device is meant to serve, and for one without a model the live one."""
    if record.live is None:
        return {}
    return {name: record.wanted(name) or record.live for name in devices} or {"": record.live}


def _with_shared(*versions: Version) -> list[Version]:
    return sorted({*versions, *(Version(each.model) for each in versions)})


def _settle_missing_personal(
    answers: dict[str, AnyAnswer],
    new: dict[str, Version],
    old: dict[str, Version],
    record: LiveRecord,
) -> dict[str, Failure]:
    """Remove from `answers` the devices that lack personal weights, unless they are known to serve the shared ones."""
    failures = {}
    for name, answer in list(answers.items()):
        if name in old and not answer.has(old[name]) and name in record.serving and not record.serving[name].personal:
            old[name] = Version(old[name].model)
        if not (answer.has(new[name]) and answer.has(old.get(name, new[name]))):
            failures[name] = NO_PERSONAL_MODEL
            del answers[name]
    return failures
