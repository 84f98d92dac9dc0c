"""Findings on how well the model serves each device, and whether federating helped."""

import numpy as np

from fleet.report.findings.finding import UNWEIGHTED, Finding
from fleet.report.gains import final_scores, gains
from fleet.report.grid import median, present
from fleet.report.metrics import direction, judged_by
from fleet.report.run import Run, under
from fleet.report.words import count, figure, some

FAR_BEHIND = 0.1  # a gap, as a share of the median device's score
FEW_EXAMPLES = 30
UNUSUAL_MIX = 0.3  # the share of a device's labels that would have to change to match the fleet's


def worst_served(run: Run) -> Finding | None:
    """Name the device with the worst score.

    Only the latest scored round counts, as earlier scores are of other models. A detector is not judged here,
    since a high reconstruction error may only mean that a device's test data holds anomalies.
    """
    number, _ = run.latest("test")
    if run.finds_anomalies or not number or not (metric := judged_by(under("test", run.grid.columns))):
        return None
    scores = run.grid[f"test/{metric}"][number - 1]
    if (scored := int(present(scores).sum())) < 2:
        return None
    place = int(np.nanargmin(direction(metric) * scores))
    name, worst, typical = run.grid.devices[place], float(scores[place]), float(median(scores))
    if np.nanmin(scores) == np.nanmax(scores):
        return Finding("worst_served", "good", "Every device is served alike", f"Each has {metric} {figure(worst)}.")
    details = [f"Its {metric} is {figure(worst)}, and the median of {count(scored, 'device')} is {figure(typical)}."]
    if (examples := run.grid["examples/test"][number - 1, place]) < FEW_EXAMPLES:
        details.append(f"That rests on only {count(examples, 'test example')}.")
    if (own := run.personal.get(name)) and own.chosen == "personal" and metric in own.personal:
        details.append(f"That is with the shared model, and its personal model has {figure(own.personal[metric])}.")
        return Finding("worst_served", "plain", f"The shared model serves {name} worst", " ".join(details), name)
    far_behind = abs(worst - typical) > FAR_BEHIND * abs(typical)
    if far_behind and (mix := _unusual_mix(run, name)):
        details.append(mix)
    return Finding(
        "worst_served", "warning" if far_behind else "plain", f"{name} is served worst", " ".join(details), name
    )


def _unusual_mix(run: Run, name: str) -> str | None:
    own = dict(run.holdings[name].labels or ()) if name in run.holdings else {}
    if not (held := sum(own.values())):
        return None
    fleet: dict[int | str, int] = {}
    for holding in run.holdings.values():
        for label, examples in holding.labels or ():
            fleet[label] = fleet.get(label, 0) + examples
    everything = sum(fleet.values())
    excess = {label: examples / held - fleet[label] / everything for label, examples in own.items()}
    if sum(share for share in excess.values() if share > 0) < UNUSUAL_MIX:
        return None
    label = max(excess, key=excess.__getitem__)
    data = "test data" if run.is_private else "data"
    return (
        f"Class {label} is {own[label] / held:.0%} of its {data}, and {fleet[label] / everything:.0%} of the fleet's."
    )


def federating(run: Run) -> Finding | None:
    """Compare training alone with the model that each device ends up with, which may be its personal one."""
    own = any(each.chosen == "personal" for each in run.personal.values())
    final = {name: each.model_copy(update={"federated": final_scores(run, name)}) for name, each in run.alone.items()}
    compared = {name: each for name, each in final.items() if each.alone and each.federated}
    shared = [set(each.alone) & set(each.federated) for each in compared.values()]
    if not shared or not (metric := judged_by(set.intersection(*shared))):
        if not run.alone:
            return None
        why = next((f"{name}: {each.reason}. {each.hint}" for name, each in run.alone.items() if each.reason), "")
        return Finding("federating", "warning", "No device could be compared with training alone", why.strip())
    gained = {name: gains(each.federated, each.alone)[metric] for name, each in compared.items()}
    helped, hurt = sum(gain > 0 for gain in gained.values()), [name for name in gained if gained[name] < 0]
    together = float(np.mean([each.federated[metric] for each in compared.values()]))
    alone = float(np.mean([each.alone[metric] for each in compared.values()]))
    way = "with the models that they chose" if own else "federated"
    details = [f"On their own test data, their mean {metric} is {figure(together)} {way} and {figure(alone)} alone."]
    details += [UNWEIGHTED] * (len(compared) > 1)
    if run.finds_anomalies:
        details.append("That does not show which model finds more anomalies.")
        if hurt and not run.has_device_thresholds:
            details.append("If the devices differ, set threshold: device and add --resume.")
    elif run.setting("class_weight"):
        details.append(f"With class_weight, {metric} does not show which model finds more of the rare classes.")
    elif hurt:
        details.append(f"{some(sorted(hurt, key=gained.__getitem__))} did better alone.")
        if not run.setting("personalize") and len(run.alone) > 1:
            details.append("To tune a model for each device, set personalize: true and add --resume.")
    if missing := [name for name, each in run.alone.items() if name not in compared]:
        details.append(f"{some(missing)} could not be compared.")
    if run.finds_anomalies:
        headline = f"Federating lowered the reconstruction error on {helped:,} of {count(len(compared), 'device')}"
        return Finding("federating", "plain", headline, " ".join(details))
    if run.setting("class_weight"):
        headline = f"Federating gave a better {metric} on {helped:,} of {count(len(compared), 'device')}"
        return Finding("federating", "plain", headline, " ".join(details))
    headline = f"Federating helped {helped:,} of {count(len(compared), 'device')}"
    if helped == len(hurt):
        return Finding("federating", "plain", headline, " ".join(details))
    return Finding("federating", "good" if helped > len(hurt) else "warning", headline, " ".join(details))
