"""Findings on an anomaly detector: its thresholds, its false alarms, and what the labels say about it."""

import math
from collections.abc import Mapping

from fleet.report.findings.finding import Finding
from fleet.report.results import Detection
from fleet.report.run import Run
from fleet.report.words import count, figure, percent, some
from meadow.frameworks import PYTORCH

TOO_MANY = 1.5  # times the false alarms that were asked for
CHANCE = 0.01
NEAR_GUESSING = 0.6  # ROC AUC
HANDFUL = 10  # labelled examples


def threshold(run: Run) -> Finding | None:
    if not (found := run.anomalies):
        return None
    examples = count(found.set_on, "test example" if run.is_private else "held-out training example")
    basis = f"set on {examples}, for {percent(found.asked)} false alarms"
    if run.has_device_thresholds:
        own = [each.threshold for each in found.devices.values()]
        headline = "Each device has its own threshold"
        detail = f"They run from {figure(min(own))} to {figure(max(own))}, and were {basis}."
        holder = "an export" if run.framework == PYTORCH else "model.keras"
        detail += f" The fleet's, which {holder} holds, is {figure(found.threshold)}."
    else:
        headline, detail = f"A score above {figure(found.threshold)} is an anomaly", f"This was {basis}."
    if absent := [f"{name} ({why.get('reason') or why.get('left_out')})" for name, why in found.left_out.items()]:
        detail += f" Left out: {some(absent)}."
    return Finding("threshold", "plain", headline, detail)


def false_alarms(run: Run) -> Finding | None:
    """Compare the alarms on test data with the rate that was asked for."""
    if not (found := run.anomalies):
        return None
    asked, (rate, examples), server = found.asked, _alarms(found), found.server
    if not examples:
        headline, details = "False alarms were not measured on the devices", ["They have no normal test examples."]
    elif found.normal:
        headline = f"False alarms: {percent(rate)}, where {percent(asked)} was asked"
        details = [f"That is on {count(examples, 'normal test example')}."]
    else:
        headline = f"{percent(rate)} of the test examples are flagged, where {percent(asked)} was asked"
        details = [f"These {examples:,} have no labels, so an alarm may be false or true."]
    if examples and run.is_private:
        details.append("Under privacy, these same examples set the threshold, so new data may raise more alarms.")
    if server and _alarms(server)[1]:
        details.append(f"On the server's data: {percent(_alarms(server)[0])}{' flagged' * (not server.normal)}.")
    chance = CHANCE / max(1, len(found.devices))  # among many devices, some are unlucky
    over = {name: _alarms(each)[0] for name, each in found.devices.items() if _is_over(each, asked, chance)}
    if over:
        worst = sorted(over, key=lambda name: -over[name])
        details.append(f"Well over what was asked: {some([f'{name} ({percent(over[name])})' for name in worst])}.")
    if not (over or _is_over(found, asked, CHANCE) or (server and _is_over(server, asked, CHANCE))):
        return Finding("false_alarms", "plain", headline, " ".join(details))
    if over and len(over) < len(found.devices) and not run.has_device_thresholds:
        details.append("If the devices differ, set threshold: device and add --resume.")
    else:
        details.append("If that data is normal, train on more normal data that is like it.")
    return Finding("false_alarms", "warning", headline, " ".join(details))


def detection(run: Run) -> Finding | None:
    """Say how well the scores tell labelled anomalies from normal examples."""
    if not (found := run.anomalies):
        return None
    places = {"the devices' test data": found, "the server's data": found.server}
    if not (labelled := {where: each for where, each in places.items() if each and each.anomalous}):
        detail = (
            "No test example is labelled an anomaly, and a low reconstruction error does not show that any is found."
        )
        detail += " Try a known fault with fleet predict. If it is missed, train more rounds."
        return Finding("detection", "plain", "Detection was not measured", detail)
    first = next(iter(labelled.values()))
    details = [f"On {where}, {_caught(each, each is not first)}." for where, each in labelled.items()]
    headline = f"Detection: recall {figure(first.recall or 0)}"
    headline += f", ROC AUC {figure(first.auc)}" if first.auc is not None else ""
    if _guessing(labelled):
        where = "" if first.auc is not None and first.auc < NEAR_GUESSING else " in the server's data"
        details[0] = f"On {next(iter(labelled))}, {_caught(first, with_auc=True)}."
        headline = f"The scores hardly tell anomalies from normal examples{where}"
    elif weak := _guessing(found.devices):
        details.append(
            f"It is little or no better than guessing on {some([f'{n} ({figure(weak[n])})' for n in weak])}."
        )
    else:
        return Finding("detection", "plain", headline, " ".join(details))
    details.append(
        "Guessing has an AUC of 0.5. Check that the inputs show the fault, and that the training data lacks it."
    )
    return Finding("detection", "warning", headline, " ".join(details))


def _caught(found: Detection, with_auc: bool) -> str:
    caught = round((found.recall or 0) * found.anomalous)
    auc = f", and ROC AUC is {figure(found.auc)}" if with_auc and found.auc is not None else ""
    few = ", which is too few to go by" * (found.anomalous < HANDFUL)
    return f"it flags {caught:,} of {count(found.anomalous, 'anomalous example')}{few}{auc}"


def _guessing(places: Mapping[str, Detection]) -> dict[str, float]:
    """Return the AUCs that are near 0.5 or below, the lowest first."""
    low = {name: each.auc for name, each in places.items() if each.auc is not None and each.auc < NEAR_GUESSING}
    return dict(sorted(low.items(), key=lambda item: item[1]))


def _alarms(found: Detection) -> tuple[float, int]:
    """Return the share of normal examples that are flagged, and their number. Without any, use the unlabelled."""
    return (
        (found.false_alarms or 0, found.normal) if found.normal else (found.flagged_unlabelled or 0, found.unlabelled)
    )


def _is_over(found: Detection, asked: float, chance: float) -> bool:
    """Whether there are far too many alarms, and more than chance explains by the Chernoff bound on a binomial."""
    rate, examples = _alarms(found)
    if rate <= TOO_MANY * asked:
        return False
    divergence = sum(p * math.log(p / q) for p, q in ((rate, asked), (1 - rate, 1 - asked)) if p > 0)
    return examples * divergence > -math.log(chance)
