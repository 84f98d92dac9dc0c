"""Decides from the devices' verdicts whether a candidate is better than what they serve, as `judge` does from sums."""

from dataclasses import replace

from meadow.comparison.combined_test import POINTS, total
from meadow.comparison.evaluation import BY_HAND
from meadow.comparison.scores import Serving, Version
from meadow.comparison.verdict import TOO_SMALL, TRAIN_MORE, Verdict, without_a_value, without_devices
from meadow.comparison.verdict_evaluation import Poll, VerdictEvaluation
from meadow.text import list_names

GAINS = ("better", "clearly_better")


def judge_verdicts(evaluation: VerdictEvaluation, new: Serving, old: Serving, margin: float) -> Verdict:
    """`new` is what each device that has answered would serve, and `old` is what it serves."""
    if not (counted := {name: new[name] for name in evaluation.devices}):
        return without_devices(evaluation.left_out)
    if (poll := evaluation.poll(counted, old)).is_undefined:
        return without_a_value(evaluation.metrics)
    said = f"By the devices' verdicts, the new model's {evaluation.metrics.tested} is {poll}"
    is_personal = any(version.is_personal for name in counted for version in (new[name], old[name]))
    if evaluation.unknown:
        reason = f"{said}, but their examples may not be held out: {evaluation.unknown[0]}."
        return Verdict("held_out_unknown", reason, BY_HAND, devices=[] if is_personal else None)
    if is_personal:
        return _with_shared(_by_device(poll, margin, said), evaluation, counted, old, margin)
    # A device that cannot tell what was held out may veto too, since refusing is the safe mistake.
    vetoes = [name for name, each in evaluation.poll(new, old).verdicts.items() if each.much_worse]
    shortfall = _shortfall(poll, margin)
    if vetoes and (not shortfall or any(each.grade in GAINS for each in poll.verdicts.values())):
        hint = f"Check the data on {list_names(vetoes)}."
        return Verdict("worse_on_a_device", f"{said}. It is much worse on {list_names(vetoes)}.", hint)
    if shortfall:
        return Verdict("not_better", f"{said}. Together, {shortfall}.", TRAIN_MORE)
    unscored = f" It was not compared on {list_names(sorted(evaluation.left_out))}." * bool(evaluation.left_out)
    return Verdict("better", f"{said}. Together, that is better beyond chance.{unscored}")


def _shortfall(poll: Poll, margin: float) -> str | None:
    """Return why the verdicts are not enough, or None if they are."""
    if not poll.votes():
        return "that decides nothing"
    if (outcome := poll.outcome) == "undecided":
        return "that may be chance" if total(poll.votes()) > 0 else "that is no better"
    if outcome == "worse":
        return "that is worse"
    return None if poll.reaches_margin else f"that is better, but was not shown to reach the margin of {margin:g}"


def _by_device(poll: Poll, margin: float, said: str) -> Verdict:
    takers = [
        name for name, each in poll.verdicts.items() if each.grade in GAINS and POINTS.get(each.less_margin, -1) >= 0
    ]
    start = f"{said}. With personal models, it is better beyond chance" + f" and by {margin:g} or more" * bool(margin)
    if not takers:
        return Verdict("not_better", f"{start} on no device.", TRAIN_MORE, devices=[])
    return Verdict("better", f"{start} on {list_names(takers)}.", devices=takers)


def _with_shared(verdict: Verdict, evaluation: VerdictEvaluation, new: Serving, old: Serving, margin: float) -> Verdict:
    """Add what follows from the shared models alone. A board that only evaluates has no other, and cannot judge."""
    after, before = ({name: Version(each[name].model) for name in new} for each in (new, old))
    shared = evaluation.poll(after, before)
    if verdict.devices and not _shortfall(shared, margin):
        small = [name for name, why in evaluation.left_out.items() if why.code in TOO_SMALL]
        return replace(verdict, devices=[*verdict.devices, *sorted(small)])
    return replace(verdict, shared_is_worse=shared.outcome == "worse")
