"""The tables that only some jobs have: by output, by class, and of thresholds and personal models."""

from typing import Any

from fleet.report.findings.outputs import trivial_answer
from fleet.report.gains import gains
from fleet.report.metrics import OF_A_LABEL
from fleet.report.results import Detection
from fleet.report.run import Run
from fleet.report.tables import Table, from_dicts, from_rows
from fleet.report.words import natural_order


def outputs(run: Run) -> Table:
    """Return a row for each target: its loss, and its score beside a trivial model's."""
    scored = run.baseline.outputs if run.baseline else {}
    metrics = run.latest("test")[1] or run.latest("server")[1]
    rows = []
    for name in dict.fromkeys([*run.targets, *scored]):
        prefix = f"{name}_" if run.targets else ""
        row: dict[str, Any] = {"output": name, "loss": metrics.get(f"{prefix}loss")}
        if each := scored.get(name):
            row |= {"metric": each.metric, "model": each.model, "baseline": each.trivial}
            row["baseline_answer"] = trivial_answer(run, each).strip('"')
            row |= {"model_rmse": each.rmse.model, "baseline_rmse": each.rmse.trivial} if each.rmse else {}
            row["model_mae"] = metrics.get(f"{prefix}mae") if each.metric == "rmse" else None
        elif metric := next((metric for metric in ("accuracy", "mae") if prefix + metric in metrics), None):
            row |= {"metric": metric, "model": metrics[prefix + metric]}
        rows.append(row)
    labels: dict[str, dict[str, Any]] = {}  # labels that come as one array have numbers, and no baseline each
    for name, value in metrics.items():
        if of_a_label := OF_A_LABEL.fullmatch(name):
            metric, number = of_a_label.groups()
            labels.setdefault(number, {"output": f"label {number}"})[metric] = value
    return from_dicts(rows or list(labels.values()))


def recall(run: Run) -> Table:
    """Return a row for each class that has test examples, the lowest recall first."""
    rows = [(name, right / examples, examples) for name, (right, examples) in run.by_class().items()]
    return from_rows(("class", "recall", "examples"), sorted(rows, key=lambda row: row[1]))


def anomalies(run: Run) -> Table:
    """Return a row for the fleet, the server if it has data, and each device."""
    if not (found := run.anomalies):
        return {}

    def row(data: str, device: str | None, each: Detection) -> dict[str, Any]:
        rates = {"asked": found.asked, "false_alarms": each.false_alarms, "flagged_unlabelled": each.flagged_unlabelled}
        counts = each.model_dump(include={"set_on", "normal", "anomalous", "unlabelled", "flagged"})
        results = {"threshold": each.threshold, **rates, "recall": each.recall, "auc": each.auc}
        return {"data": data, "device": device} | results | counts

    # With a threshold for each device, the fleet's rates are not those of any one threshold.
    rows = [row("fleet", None, found) | ({"threshold": None} if run.has_device_thresholds else {})]
    rows += [row("server", None, found.server) | {"set_on": None}] if found.server else []
    return from_dicts(
        rows + [row("device", name, found.devices[name]) for name in sorted(found.devices, key=natural_order)]
    )


def personal(run: Run) -> Table:
    """Return a row for each device. `final` is the model that it ends up with."""
    rows = []
    for name in sorted(run.personal, key=natural_order):
        each = run.personal[name]
        chosen = each.chosen or ("withheld" if each.withheld else "left out")
        row: dict[str, Any] = {"device": name, "chosen": chosen, "examples/test": each.examples}
        for model in ("shared", "alone", "personal", "final"):
            row |= {f"{model}/{metric}": value for metric, value in getattr(each, model).items()}
        row |= {f"gain/{metric}": round(gain, 9) for metric, gain in gains(each.final, each.alone).items()}
        rows.append(row | {"reason": each.reason or None})
    return from_dicts(rows)


TABLES = (outputs, recall, anomalies, personal)
