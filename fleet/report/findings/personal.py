"""Findings on personal models: which devices chose one, what they gained, and which were left out."""

from statistics import fmean

from fleet.report.findings.finding import UNWEIGHTED, Finding
from fleet.report.grid import NO_FAULT
from fleet.report.metrics import direction, judged_by
from fleet.report.run import Run
from fleet.report.words import count, figure, sentence, some


def main_metric(run: Run) -> str | None:
    """Return the metric by which to compare the shared and the personal models."""
    scored = [set(each.shared) & set(each.personal) for each in run.personal.values() if each.shared]
    return judged_by(set.intersection(*scored)) if scored else None


def chosen(run: Run) -> Finding | None:
    if not run.personal:
        return None
    if hiding := _hiding(run):
        headline = (
            f"{hiding:,} of {count(len(run.personal), 'device')} tuned a model, and chose between it and the shared one"
        )
        detail = f"Under privacy, the server is not told what a device chose. {_where_to_look(run)}"
        return Finding("personal", "plain", headline, detail)
    own = sum(each.chosen == "personal" for each in run.personal.values())
    headline = f"{own:,} of {count(len(run.personal), 'device')} chose a personal model"
    details, gain = [], 0.0
    if metric := main_metric(run):
        scored = [each for each in run.personal.values() if each.shared]
        final, shared = fmean(each.final[metric] for each in scored), fmean(each.shared[metric] for each in scored)
        gain, others = direction(metric) * (final - shared), f"{figure(shared)} shared"
        if all(metric in each.alone for each in scored):  # a mean over fewer devices would not be comparable
            alone = fmean(each.alone[metric] for each in scored)
            others += f" and {figure(alone)} alone"
            gain = min(gain, 0) if direction(metric) * (final - alone) < 0 else gain  # no praise, if alone is better
        whose = (
            "their own test data" if len(scored) == len(run.personal) else f"the test data of {len(scored):,} of them"
        )
        details.append(f"On {whose}, the chosen models have a mean {metric} of {figure(final)}, against {others}.")
        details += [UNWEIGHTED] * (len(scored) > 1)
        if run.setting("class_weight"):
            details.append("With class_weight, devices choose by weighted accuracy, so plain accuracy may fall.")
            gain = max(gain, 0)
    if any(each.withheld for each in run.personal.values()):
        details.append(f"Under secure_aggregation, the figures stay on each device. {_where_to_look(run)}")
    kept: dict[str, list[str]] = {}
    for name, each in run.personal.items():
        if each.chosen == "shared":
            kept.setdefault(each.reason, []).append(name)
    details += [sentence(f"{some(names)} kept the shared model{': ' * bool(why)}{why}") for why, names in kept.items()]
    return Finding("personal", "good" if gain > 0 else "warning" if gain < 0 else "plain", headline, " ".join(details))


def left_out(run: Run) -> Finding | None:
    missed = {name: each for name, each in run.personal.items() if each.left_out and each.left_out not in NO_FAULT}
    if not missed:
        return None
    name, first = next(iter(missed.items()))
    detail = f"{name}: {sentence(first.reason or str(first.left_out))} {first.hint}".strip()
    headline = f"{some(list(missed))} tuned no personal model, and will use the shared one"
    return Finding("personal_left_out", "warning", headline, detail, name)


def whereabouts(run: Run, folder: str) -> str | None:
    """Say where the personal models are. `folder` is how to show the one that a one-machine run keeps them in."""
    if not (_hiding(run) or any(each.chosen == "personal" for each in run.personal.values())):
        return None
    kind = "chosen" if _hiding(run) else "personal"
    if run.record.get("local"):
        return f"The {kind} models are in {folder}, and fleet export --device NAME exports one."
    return f"The {kind} models stay on their devices, and fleet publish puts them to use there."


def _hiding(run: Run) -> int:
    """Return how many devices do not say which model they chose."""
    return sum(each.withheld == "privacy" for each in run.personal.values())


def _where_to_look(run: Run) -> str:
    if run.record.get("local"):
        return "Each one's choice and reason are in the run's folder, in personal/NAME/choice.json."
    return "fleet logs shows each one's choice and reason."
