"""Decides whether a candidate is better than what the devices serve."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from meadow.comparison.evaluation import BY_HAND, Evaluation, why_undefined
from meadow.comparison.metric_terms import MetricTerms
from meadow.comparison.scores import Difference, Scores, Serving, Version
from meadow.comparison.stored_model import StoredModel
from meadow.frameworks import FRAMEWORKS
from meadow.protocol.light import NOT_LIGHT
from meadow.protocol.replies import Failure
from meadow.rounds.failures import by_reason
from meadow.text import list_names

TRAIN_MORE = "Train it longer or on more data. To publish it anyway, give its id to fleet publish."
TOO_SMALL = ("evaluate_only", NOT_LIGHT)  # why a device without a framework scores no model


@dataclass(frozen=True)
class Verdict:
    code: str
    reason: str
    hint: str = ""
    candidate: float | None = None
    live: float | None = None
    devices: list[str] | None = None  # with personal models, those that take the candidate
    shared_is_worse: bool = False  # beyond chance. Some devices may still gain by their personal models

    def to_json(self, metric: str) -> dict[str, Any]:
        return {"better": self.code in ("better", "first"), "metric": metric} | asdict(self)


def first_verdict(evaluation: Evaluation, new: Serving) -> Verdict:
    metric = evaluation.scores.metrics.tested
    score = evaluation.scores.result({name: new[name] for name in evaluation.devices}, metric)
    figure = "" if score is None else f", and this one's {metric} is {score:.4g}"
    return Verdict("first", f"No model is live yet{figure}.", candidate=score)


def across_frameworks(models: Sequence[StoredModel], answered: Iterable[str], old: Serving) -> Verdict | None:
    """Refuse if a device serves a model of another framework, and has not scored that one beside the candidate.

    A device that is left out usually gets the new model anyway. This one's programs would need another runtime.
    """
    candidate = models[0]
    others = {
        name: models[each.model] for name, each in old.items() if models[each.model].framework != candidate.framework
    }
    if not (unscored := sorted(others.keys() - answered)):
        return None
    served = others[unscored[0]]
    new, live = (FRAMEWORKS[each.framework].title for each in (candidate, served))
    where = list_names(unscored) or "any device"
    reason = f"The new model is for {new}, and {served} for {live}. They could not both be scored on {where}."
    hint = "Compare them with fleet evaluate --data on a machine that has both, and switch with plain fleet publish."
    return Verdict("other_framework", reason, hint)


def without_devices(left_out: dict[str, Failure]) -> Verdict:
    reasons = "; ".join(by_reason(left_out)) or "the fleet has none"
    hint = " ".join(dict.fromkeys(each.hint for each in left_out.values() if each.hint))
    return Verdict("no_data", f"No device could score the models ({reasons}).", hint or "See fleet status.")


def without_a_value(metrics: MetricTerms) -> Verdict:
    problem, hint = why_undefined(metrics)
    return Verdict("no_data", f"The metric {problem}.", hint)


def judge(evaluation: Evaluation, new: Serving, old: Serving, margin: float) -> Verdict:
    """`new` is what each device that has answered would serve, and `old` is what it serves."""
    scores, counted = evaluation.scores, {name: new[name] for name in evaluation.devices}
    if not counted:
        return without_devices(evaluation.left_out)
    if (pooled := scores.difference(counted, old)) is None:
        return without_a_value(scores.metrics)
    figures = f"{_figures(scores, pooled)} on {scores.examples(counted):,} examples"
    is_personal = any(version.is_personal for name in counted for version in (new[name], old[name]))
    if evaluation.unknown:
        reason = f"The new model's {figures}, but they may not be held out: {evaluation.unknown[0]}."
        verdict = Verdict("held_out_unknown", reason, BY_HAND, devices=[] if is_personal else None)
    elif is_personal:
        verdict = _with_shared(_by_device(scores, counted, old, margin, figures), evaluation, counted, old, margin)
    elif shortfall := _shortfall(pooled, margin):
        verdict = Verdict("not_better", f"The new model's {figures}, {shortfall}.", TRAIN_MORE)
    elif worse := _much_worse(scores, new, old):
        name, own = min(worse.items(), key=lambda each: each[1].gain)
        others = f", and it is much worse on {list_names(sorted(worse.keys() - {name}))} too" * (len(worse) > 1)
        reason = f"The new model's {figures}, but on {name} its {_figures(scores, own)}{others}."
        verdict = Verdict("worse_on_a_device", reason, f"Check the data on {name}, or set training.personalize.")
    else:
        unscored = f" It was not scored on {list_names(sorted(evaluation.left_out))}." * bool(evaluation.left_out)
        verdict = Verdict("better", f"The new model's {figures}, which is better beyond chance.{unscored}")
    return replace(verdict, candidate=pooled.score, live=pooled.against)


def _shortfall(difference: Difference, margin: float) -> str | None:
    """Return why the difference is not enough, or None if it is."""
    if difference.gain <= 0:
        return "which is worse" if difference.is_beyond_chance else "which is no better"
    if difference.uncertainty is None:
        return "too few of which are independent to tell that from chance"
    if not difference.is_beyond_chance:
        return "which may be chance"
    return f"which is better by less than the margin of {margin:g}" if difference.gain < margin * (1 - 1e-9) else None


def _by_device(scores: Scores, new: Serving, old: Serving, margin: float, figures: str) -> Verdict:
    takers = [name for name in new if (own := scores.on_device(name, new, old)) and not _shortfall(own, margin)]
    start = f"With personal models, the new model's {figures}, and it is better beyond chance"
    start += f" and by {margin:g} or more" * bool(margin)
    if not takers:
        return Verdict("not_better", f"{start} on no device.", TRAIN_MORE, devices=[])
    return Verdict("better", f"{start} on {len(takers)} of {len(new)} devices: {list_names(takers)}.", devices=takers)


def _with_shared(verdict: Verdict, evaluation: Evaluation, new: Serving, old: Serving, margin: float) -> Verdict:
    """Add what follows from the shared models alone. A board that only evaluates has no other, and cannot judge."""
    after, before = ({name: Version(each[name].model) for name in new} for each in (new, old))
    if (shared := evaluation.scores.difference(after, before)) is None:
        return verdict
    if verdict.devices and not _shortfall(shared, margin):
        small = [name for name, why in evaluation.left_out.items() if why.code in TOO_SMALL]
        return replace(verdict, devices=[*verdict.devices, *sorted(small)])
    return replace(verdict, shared_is_worse=shared.gain < 0 and shared.is_beyond_chance)


def _much_worse(scores: Scores, new: Serving, old: Serving) -> dict[str, Difference]:
    """Return the devices on which the loss is both large and beyond chance.

    A device that cannot tell what was held out has a say too, since refusing is the safe mistake.
    """
    return {name: own for name in new if (own := scores.much_worse_on(name, new, old, len(new)))}


def _figures(scores: Scores, difference: Difference) -> str:
    return f"{scores.metrics.tested} is {difference.score:.4g} against the live model's {difference.against:.4g}"
