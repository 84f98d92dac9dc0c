"""Shows the devices' verdicts on several models, where they send no scores."""

from collections.abc import Mapping
from typing import Any

from fleet.cli.live_text import model_text
from fleet.cli.progress import metrics_text
from fleet.cli.table import table_lines
from meadow.text import list_names

DEVICES_LISTED = 50
ALONE = "A verdict needs two models. Name another, or score this one on data of your own with --data."
NOT_COMPARABLE = "The metrics come from each run's own test data, and cannot be compared."
AS_SERVED = "Each verdict is on the model that the device would serve, which may be a personal one."
GRADES = {"too_few": "too few examples"}
Result = Mapping[str, Any]  # of the operation `evaluate` or `compare`


def verdict_lines(result: Result, labels: list[str], left_out: list[str]) -> list[str]:
    models, is_alone = result["models"], len(result["models"]) == 1
    examples = {name: each["examples"] for model in models for name, each in model["devices"].items()}
    kind = "held-out examples" if result["held_out"] == "known" else "examples"
    where = next(iter(examples)) if len(examples) == 1 else f"{len(examples)} devices"
    recorded = [metrics_text(model["metrics_in_its_run"]) if model["metrics_in_its_run"] else "-" for model in models]
    rows = [[label, model_text(model), said] for label, model, said in zip(labels, models, recorded, strict=True)]
    return [
        f"{'Tried the model' if is_alone else 'Compared'} on {result['examples']:,} {kind} on {where}",
        f"The devices send verdicts in place of scores, since {result['scores_withheld']}.",
        *table_lines(("Model", "Run", "Metrics in its run"), rows),
        *[NOT_COMPARABLE] * (len(models) - recorded.count("-") > 1),
        *_device_lines(result, labels, examples),
        *left_out,
        "",
        *[ALONE] * (is_alone and "verdict" not in result),
        *[AS_SERVED] * (result.get("verdict", {}).get("devices") is not None),
        *(_difference_text(result, each, labels) for each in result["differences"]),
        *result["notes"],
    ]


def _device_lines(result: Result, labels: list[str], examples: Mapping[str, int]) -> list[str]:
    if not (differences := result["differences"]):
        return []
    titles = [f"{labels[each['model']]} against {labels[each['against']]}" for each in differences]
    shown = sorted(examples)[:DEVICES_LISTED]
    rows = [[name, f"{examples[name]:,}", *(_grade(each, name) for each in differences)] for name in shown]
    more = [f"and {len(examples) - len(shown)} more, which --json lists"] * (len(examples) > len(shown))
    return ["", *table_lines(("Device", "Examples", *titles), rows), *more]


def _grade(difference: Result, device: str) -> str:
    grade: str = difference["devices"].get(device, "-")
    return GRADES.get(grade, grade.replace("_", " "))


def _difference_text(result: Result, difference: Result, labels: list[str]) -> str:
    model, against = (labels[difference[key]].replace("live", "the live model") for key in ("model", "against"))
    subject, metric = model[0].upper() + model[1:], result["metric"]
    if difference["beyond_chance"]:
        that = "That" if result["held_out"] == "known" else "If neither model trained on these examples, that"
        text = f"{subject} is {difference['verdict']} than {against} in {metric}. {that} is beyond chance."
    else:
        text = f"Together, the verdicts show no difference in {metric} between {model} and {against} beyond chance."
    names = difference["much_worse_on"]
    return text + f" {subject} is much worse on {list_names(names)}." * bool(names)
