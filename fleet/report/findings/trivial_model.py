"""Findings on whether a good-looking result is real: against a trivial model, and class by class."""

import math
from collections import Counter

from fleet.report.findings.finding import Finding
from fleet.report.run import Run
from fleet.report.words import figure, some

HANDFUL = 10  # training examples
NOTABLE = 0.02  # the least improvement that counts, as a share of the trivial model's error


def baseline(run: Run) -> Finding | None:
    """Compare the model with a trivial one, which gives the best constant answer to every test example."""
    if run.confusion:
        true, right = Counter(dict(run.confusion.spare)), 0
        for actual, predicted, count in run.confusion.cells:
            true[actual] += count
            right += count * (actual == predicted)
        (commonest, count), total = true.most_common(1)[0], true.total()
        metric, model, trivial, answer = "accuracy", right / total, count / total, f"class {run.classes[commonest]}"
        is_better = model - trivial > 2 * math.sqrt(trivial * (1 - trivial) / total) or model == 1 > trivial
    elif run.baseline:
        metric, model, trivial = run.baseline.metric, run.baseline.model, run.baseline.trivial
        answer, errors = (
            ("the mean", (model, trivial)) if metric == "rmse" else ("the commonest value", (1 - model, 1 - trivial))
        )
        is_better = errors[0] < (1 - NOTABLE) * errors[1]
    else:
        return None
    detail = (
        f"Always answering {answer} has {metric} {figure(trivial)} on the held-out data, and the model {figure(model)}."
    )
    if is_better:
        return Finding("baseline", "good", "It beats the trivial baseline", detail)
    return Finding("baseline", "warning", "The model is not clearly better than the trivial baseline", detail)


def never_predicted(run: Run) -> Finding | None:
    if run.baseline and (places := list(map(str, run.baseline.never_predicted))):
        detail = "It occurs in the held-out data. Labels and classes are numbered from 0."
        return Finding("never_predicted", "warning", f"{_classes(places, 'is', 'are')} never predicted", detail)
    cells = [cell for cell in run.confusion.cells if cell[2]] if run.confusion else []
    if not (missed := sorted({true for true, _, _ in cells} - {predicted for _, predicted, _ in cells})):
        return None
    examples = sum(count for true, _, count in cells if true in missed)
    headline = f"{_classes([run.classes[index] for index in missed], 'is', 'are')} never predicted"
    return Finding("never_predicted", "warning", headline, f"That gets {examples:,} held-out example(s) wrong.")


def scarce_classes(run: Run) -> Finding | None:
    """Warn of classes with few or no examples. Only classes that occur count, as label 7 also creates an output 6."""
    counted = [each for each in run.holdings.values() if each.labels and each.train_labels is not None]
    trained, tested = Counter[str](), Counter[str]()
    for holding in counted:
        trained.update({str(label): count for label, count in holding.train_labels or ()})
        tested.update({str(label): count for label, count in holding.labels or ()})
    occurring = [name for name in run.classes if tested[name]]
    parts = []
    if none := [name for name in occurring if not trained[name]]:
        parts.append(f"{_classes(none, 'has', 'have')} no training examples")
    if few := [f"{name} ({trained[name]})" for name in occurring if 0 < trained[name] < HANDFUL]:
        parts.append(f"{_classes(few, 'has', 'have')} only a handful of training examples")
    if run.confusion and (untested := _untested(run, occurring)):
        parts.append(f"{_classes(untested, 'has', 'have')} no held-out examples")
    if not parts:
        return None
    detail = " ".join([*(f"{part}." for part in parts[1:]), "The result says little about such a class: collect more."])
    return Finding("scarce_classes", "warning", parts[0], detail)


def _untested(run: Run, occurring: list[str]) -> list[str]:
    scored = {run.classes[true] for true, _, count in run.confusion.cells if count} if run.confusion else set()
    return [name for name in occurring if name not in scored]


def _classes(names: list[str], singular: str, plural: str) -> str:
    return f"Class {names[0]} {singular}" if len(names) == 1 else f"The classes {some(names)} {plural}"
