"""The text that `fleet predict` prints."""

from typing import Any

import numpy as np

from fleet.cli.table import table_lines
from meadow.data.dataset import Findings

VALUES_SHOWN = 12


def prediction_lines(document: dict[str, Any]) -> list[str]:
    predictions, findings = document["predictions"], finding_lines(document)
    if "threshold" in document:
        rows = [(each["input"], *_verdict_cells(each)) for each in predictions]
        return table_lines(("Input", "Score", "Verdict", "Missing"), rows) + findings
    if "targets" in predictions[0]:
        header = list(predictions[0]["targets"])
        if horizon := document.get("horizon"):
            header = [title for name in header for title in (f"{name} +{horizon}", "Same as now")]
            findings.append(f"Each forecast is for {horizon} row(s) after its input's line.")
        rows = [(each["input"], *_target_cells(each["targets"])) for each in predictions]
        return table_lines(("Input", *header), rows) + findings
    if "outputs" in predictions[0]:
        rows = [(each["input"], *map(_values_cell, each["outputs"].values())) for each in predictions]
        return table_lines(("Input", *predictions[0]["outputs"]), rows) + findings
    return _predictions_table(predictions) + findings


def finding_lines(document: dict[str, Any]) -> list[str]:
    lines = Findings(**document["findings"]).shortened(20).lines()
    return lines + _anomaly_totals(document) if "threshold" in document else lines


def _predictions_table(predictions: list[dict[str, Any]]) -> list[str]:
    rows = [(each["input"], *_prediction_cells(each)) for each in predictions]
    return table_lines(("Input", "Prediction", "Probability"), rows)


def _prediction_cells(prediction: dict[str, Any]) -> list[str]:
    if "class" in prediction:
        return [str(prediction["class"]), f"{prediction['probability']:.1%}"]
    return [_values_cell(prediction["output"])]


def _values_cell(output: Any) -> str:
    values = np.array(output, float)
    if values.size <= VALUES_SHOWN:
        return " ".join(f"{value:.6g}" for value in values.flat)
    return f"{values.shape} values from {values.min():.4g} to {values.max():.4g}: --json prints them"


def _target_cells(targets: dict[str, dict[str, Any]]) -> list[str]:
    cells = []
    for target in targets.values():
        first, *chance = _prediction_cells(target)
        cells.append(f"{first} ({chance[0]})" if chance else first)
        cells += [f"{target['same_as_now']:.6g}"] if "same_as_now" in target else []
    return cells


def _verdict_cells(prediction: dict[str, Any]) -> list[str]:
    score = "too large" if prediction["score"] is None else f"{prediction['score']:.4g}"
    verdict = "ANOMALY" if prediction["anomaly"] else "normal"
    return [score, verdict, *[", ".join(prediction["missing"])] * bool(prediction["missing"])]


def _anomaly_totals(document: dict[str, Any]) -> list[str]:
    predictions, flagged, unscored = document["predictions"], document["flagged"], document["unscored"]
    filled = sum(bool(each["missing"]) and not each["anomaly"] for each in predictions)
    return [
        *[f"Warning: {filled:,} scored as normal with a missing value filled in, which can hide a fault."]
        * bool(filled),
        *[f"Warning: {unscored:,} could not be scored, and may be faults."] * bool(unscored),
        f"Flagged {flagged:,} of {len(predictions):,} as anomalies ({flagged / len(predictions):.1%}), "
        f"with a score above {document['threshold']:.4g}.",
    ]
