"""The operation `compare`: scores a candidate against what each device is meant to serve, and gives a verdict."""

import math
from collections.abc import Sequence
from typing import Any

from meadow.comparison.asking import Asker
from meadow.comparison.evaluation import Evaluation
from meadow.comparison.metrics import Metrics
from meadow.comparison.scores import Answer, Version
from meadow.comparison.stored_model import StoredModel
from meadow.comparison.verdict import across_frameworks, first_verdict, judge
from meadow.errors import InputError
from meadow.export.personal_weights import CODE, TUNE_AGAIN
from meadow.live.publications import LiveRecord, Publication, read_live
from meadow.live.state import ModelId, ServerState
from meadow.protocol.replies import Failure
from meadow.rounds.link import Link
from meadow.runs.history import Progress

NO_PERSONAL_MODEL = Failure(CODE, "it lacks the weights of its personal model", TUNE_AGAIN)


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

    def version(at: int, name: str, only_shared: bool) -> Version:
        return Version(at, not only_shared and models[at].has_personal(name))

    new = {name: version(0, name, shared) for name in devices}
    old = {name: version(ids.index(each.model, 1), name, each.shared) for name, each in served.items()}
    asker = Asker(link, progress, models, metrics)
    answers, failures = asker.ask({name: _with_shared(new[name], old.get(name, new[name])) for name in devices})
    failures |= _settle_missing_personal(answers, new, old, record)
    evaluation = Evaluation.of_fleet(models, metrics, answers, failures)

    new, scores, differences = {name: new[name] for name in answers}, evaluation.scores, {}
    if old:
        asker.linearise(scores, [{name: each[name] for name in evaluation.devices} for each in (new, old)])
    for at in range(1, len(models)):
        differences[0, at] = scores.difference({name: new[name] for name in evaluation.shared(at)}, old)
    verdict = across_frameworks(evaluation, old)
    verdict = verdict or (judge(evaluation, new, old, margin) if old else first_verdict(evaluation, new))
    live = ids.index(record.live.model, 1) if record.live and record.live.model in ids[1:] else None
    return evaluation.to_json(live, differences) | {"verdict": verdict.to_json(metrics.tested)}


def _publications(record: LiveRecord, devices: Sequence[str]) -> dict[str, Publication]:
    """Return what each device is meant to serve, and for one without a model the live one."""
    if record.live is None:
        return {}
    return {name: record.wanted(name) or record.live for name in devices} or {"": record.live}


def _with_shared(*versions: Version) -> list[Version]:
    return sorted({*versions, *(Version(each.model) for each in versions)})


def _settle_missing_personal(
    answers: dict[str, Answer], new: dict[str, Version], old: dict[str, Version], record: LiveRecord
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
