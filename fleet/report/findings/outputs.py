"""Findings on each output of a forecast, or of a model with several targets."""

from fleet.report.findings.finding import Finding
from fleet.report.results import Output
from fleet.report.run import Run
from fleet.report.words import figure, some

NOTABLE = 0.02  # the least improvement that counts, as a share of the trivial model's error
OUTPUTS_LISTED = 10


def is_better(scores: Output) -> bool:
    if scores.metric == "accuracy":
        return 1 - scores.model < (1 - NOTABLE) * (1 - scores.trivial)
    return scores.model < (1 - NOTABLE) * scores.trivial


def trivial_answer(run: Run, scores: Output) -> str:
    if run.baseline and run.baseline.trivial_kind == "same_as_now":
        return '"same as now"'
    return "the commonest value" if scores.metric == "accuracy" else "the mean"


def baselines(run: Run, outputs: dict[str, Output]) -> Finding:
    """Judge each output by itself, since a good one would hide a useless one in their mean."""
    weak = [name for name, each in outputs.items() if not is_better(each)]
    listed = sorted(outputs, key=lambda name: name not in weak)[:OUTPUTS_LISTED]
    parts = [
        f"{name} has {each.metric} {figure(each.model)}, against {figure(each.trivial)} for {trivial_answer(run, each)}"
        for name, each in outputs.items()
        if name in listed
    ]
    detail = f"On the held-out data, {'; '.join(parts)}."
    if len(outputs) > len(listed):
        detail += f" The report's table has all {len(outputs):,}."
    is_forecast = run.baseline and run.baseline.trivial_kind == "same_as_now"
    subject, rival = ("The forecast", '"same as now"') if is_forecast else ("The model", "the trivial baseline")
    if weak:
        return Finding("baseline", "warning", f"{subject} is not clearly better than {rival} for {some(weak)}", detail)
    return Finding("baseline", "good", f"{subject} beats {rival}{' for every output' * (len(outputs) > 1)}", detail)


def never_predicted(run: Run, outputs: dict[str, Output]) -> Finding | None:
    missed = []
    for name, each in outputs.items():
        classes = dict(enumerate(run.targets.get(name, ())))
        missed += [f"{name} = {classes[at]}" if at in classes else f"{name}[{at}]" for at in each.never_predicted]
    if not missed:
        return None
    headline = f"The model never predicts {some(missed)}"
    return Finding(
        "never_predicted", "warning", headline, f"{'Each' if missed[1:] else 'It'} occurs in the held-out data."
    )
