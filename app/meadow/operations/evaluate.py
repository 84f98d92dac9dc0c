"""The operation `evaluate`: scores stored models on the examples that all of them held out, on the same devices."""

from collections.abc import Sequence
from typing import Any

from meadow.comparison.asking import Asker
from meadow.comparison.evaluation import Evaluation
from meadow.comparison.metrics import Metrics
from meadow.comparison.scores import Version
from meadow.comparison.stored_model import StoredModel
from meadow.comparison.verdict_asking import VerdictAsker, who_refused_scores, why_no_scores
from meadow.comparison.verdict_evaluation import VerdictEvaluation
from meadow.errors import InputError, MeadowError
from meadow.export.device_choice import hides_choice
from meadow.live.publications import read_live
from meadow.live.state import ModelId, ServerState
from meadow.rounds.failures import devices_failed
from meadow.rounds.link import Link
from meadow.runs.history import Progress


def evaluate(
    state: ServerState, link: Link, progress: Progress, models: Sequence[Sequence[Any]], metric: str | None = None
) -> dict[str, Any]:
    """Raise MeadowError if no device can score the models, each of which is a run and a round."""
    if not (ids := [ModelId(*each) for each in models]):
        raise InputError("there is no model to score", "Name a run, or live.")
    stored = [StoredModel(state.model(each), each.round) for each in ids]
    metrics = Metrics(stored, metric)
    published = read_live(state).live
    live = ids.index(published.model) if published and published.model in ids else None
    pairs, devices = [(at, live or 0) for at in range(len(stored)) if at != (live or 0)], link.devices().known
    if not (why := why_no_scores(stored)):
        asker = Asker(link, progress, stored, metrics)
        answers, failures = asker.ask({name: _versions(stored, name) for name in devices})
        if not (why := who_refused_scores(failures)):
            _require_devices(evaluation := Evaluation.of_fleet(stored, metrics, answers, failures))
            shared, scores = [evaluation.shared(at) for at in range(len(stored))], evaluation.scores
            asker.linearise(scores, shared)
            return evaluation.to_json(live, {(a, b): scores.difference(shared[a], shared[b]) for a, b in pairs})

    asked = {name: [(Version(a), Version(b)) for a, b in pairs] for name in devices}
    verdicts = VerdictAsker(link, progress, stored, metrics).ask_for_verdicts(asked)
    _require_devices(found := VerdictEvaluation.of_fleet(stored, metrics, *verdicts, why))
    return found.to_json(live, {(a, b): found.poll(found.shared(a), found.shared(b)) for a, b in pairs})


def _versions(models: Sequence[StoredModel], device: str) -> list[Version]:
    own = [model.has_personal(device) and not hides_choice(model.record, device) for model in models]
    return [Version(at, is_personal) for at, has in enumerate(own) for is_personal in sorted({False, has})]


def _require_devices(evaluation: Evaluation | VerdictEvaluation) -> None:
    if not evaluation.devices:
        error = devices_failed("No device could score the models", evaluation.left_out)
        raise MeadowError(error.message, error.hint, "no_data", error.devices)
