"""Shows the scores of several models, and says whether each difference is beyond chance."""

from collections.abc import Mapping
from typing import Any

from fleet.cli.live_text import model_text
from fleet.cli.progress import metrics_text, value_text
from fleet.cli.table import table_lines
from fleet.cli.verdicts import DEVICES_LISTED, verdict_lines
from meadow.text import list_names

AS_SERVED = "Each difference is for the devices that serve the other model, with their personal models, if any."
Result = Mapping[str, Any]  # of the operation `evaluate` or `compare`


def evaluation_lines(result: Result) -> list[str]:
    models, devices = result["models"], _devices(result)
    labels = [_label(number, model) for number, model in enumerate(models)]
    if "scores_withheld" in result:
        return verdict_lines(result, labels, _left_out_lines(result["left_out"]))
    kind = "held-out examples" if result["held_out"] == "known" else "examples"
    where = devices[0] if len(devices) == 1 else f"{len(devices)} devices"
    rows = [[labels[at], model_text(model), metrics_text(model["metrics"])] for at, model in enumerate(models)]
    return [
        f"Scored {result['examples']:,} {kind} on {where}",
        *table_lines(("Model", "Run", "Metrics"), rows),
        *_device_lines(result, labels),
        *_left_out_lines(result["left_out"]),
        "",
        *[AS_SERVED] * _compares_other_figures(result),
        *(_difference_text(result, each, labels) for each in result["differences"]),
        *result["notes"],
    ]


def _compares_other_figures(result: Result) -> bool:
    """Whether the differences are not those between the models' pooled, shared figures."""
    verdict = result.get("verdict")
    return bool(verdict and result["differences"] and (verdict["devices"] is not None or len(result["models"]) > 2))


def _label(number: int, model: Result) -> str:
    return "live" if model["live"] else chr(ord("A") + number) if number < 26 else f"#{number + 1}"


def _devices(result: Result) -> list[str]:
    return sorted({name for model in result["models"] for name in model["devices"]})


def _device_lines(result: Result, labels: list[str]) -> list[str]:
    devices, metric, rows = _devices(result), result["metric"], []
    for name in devices[:DEVICES_LISTED]:
        entries = [model["devices"].get(name) for model in result["models"]]
        examples = max(entry["examples"] for entry in entries if entry)
        rows.append([name, f"{examples:,}", *(_figure(entry, metric) for entry in entries)])
    if len(devices) == 1 and not any("personal" in cell for cell in rows[0][2:]):
        return []  # the table would repeat the one above it
    more = [f"and {len(devices) - DEVICES_LISTED} more, which --json lists"] * (len(devices) > DEVICES_LISTED)
    return ["", *table_lines(("Device", "Examples", *(f"{label}: {metric}" for label in labels)), rows), *more]


def _figure(entry: Result | None, metric: str) -> str:
    shared, personal = (((entry or {}).get(key) or {}).get(metric) for key in ("metrics", "personal"))
    text = "-" if shared is None else value_text(shared)
    return text if personal is None else f"{text} (personal {value_text(personal)})"


def _left_out_lines(left_out: Mapping[str, Result]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, failure in left_out.items():
        by_reason.setdefault(failure["reason"], []).append(name)
    return [f"Not scored on {list_names(names)}: {reason}." for reason, names in by_reason.items()]


def _difference_text(result: Result, difference: Result, labels: list[str]) -> str:
    model, against = (labels[difference[key]].replace("live", "the live model") for key in ("model", "against"))
    sign = 1 if result["higher_is_better"] else -1
    gain, metric = sign * difference["difference"], result["metric"]
    subject = model[0].upper() + model[1:]
    if gain == 0:
        return f"{subject} has the same {metric} as {against}."
    text = f"{subject} is {'better' if gain > 0 else 'worse'} than {against} by {abs(gain):.4g} in {metric}."
    if difference["low"] is None or difference["high"] is None:
        return f"{text} There are too few independent examples to tell that from chance."
    interval = f"the difference is likely between {difference['low']:+.3g} and {difference['high']:+.3g}"
    subject = "That" if result["held_out"] == "known" else "If neither model trained on these examples, that"
    return f"{text} {subject} {'is beyond' if difference['beyond_chance'] else 'could be'} chance: {interval}."
