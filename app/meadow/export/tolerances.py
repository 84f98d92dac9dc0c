"""Says how far each value of an export may lie from the framework's, so that each target is judged on its scale."""

from typing import Any, Dict, List, NamedTuple, Optional

import numpy as np

from meadow.export.base_source import BaseSource
from meadow.export.parity import agreement
from meadow.export.runtimes import share_used, worst_difference

ROUNDING = 1e-5  # the relative error that float32 gathers on its way through a model


class Part(NamedTuple):
    """An output, or one unit of an output that several targets share."""

    name: str
    place: int
    unit: Optional[int]
    target: Dict[str, Any]  # with a schema's `classes`, `target_mean` and `target_deviation`

    def of(self, outputs: List[Any]) -> Any:
        output = outputs[self.place]
        return output if self.unit is None else output.reshape(len(output), -1)[:, self.unit : self.unit + 1]


def has_own_scales(schema: Dict[str, Any]) -> bool:
    """Whether the job's outputs need more than one tolerance, or a forecast's, whose mean says nothing of its error."""
    return bool(schema.get("anomalies") or schema.get("targets") or schema.get("horizon"))


def parts_of(subject: BaseSource) -> List[Part]:
    targets = subject.schema.get("targets")
    if subject.graph.threshold is not None:
        return [Part("score", 0, None, {"classes": []}), Part("anomaly", 1, None, {"classes": [0, 1]})]
    if not targets and subject.graph.output_names:  # a detector's boxes and scores, for example
        return [Part(name, place, None, {"classes": []}) for place, name in enumerate(subject.graph.output_names)]
    if not targets:
        return [Part(subject.schema.get("label") or "output", 0, None, subject.schema)]
    if subject.graph.output_names:
        return [Part(target["name"], place, None, target) for place, target in enumerate(targets)]
    return [Part(target["name"], 0, unit, target) for unit, target in enumerate(targets)]


def allowed_differences(subject: BaseSource, expected: List[Any], tolerance: float) -> List[Any]:
    """Return an array like each output, with the difference that each value may show. Infinity allows any."""
    threshold = subject.graph.threshold
    if threshold is not None:
        size = np.maximum(expected[0].astype(float), threshold)
        on_score = tolerance * size + 2 * min(tolerance, ROUNDING) * np.sqrt(size)  # (e + r)² is about e² + 2er
        return [on_score, np.where(np.abs(expected[0] - threshold) <= on_score, np.inf, 0.5)]
    allowed = [np.zeros(each.shape) for each in expected]
    for part in parts_of(subject):
        values = part.of(expected)
        finite, deviation = values[np.isfinite(values)], part.target.get("target_deviation")
        if deviation and has_own_scales(subject.schema):
            spread = np.abs(finite - part.target["target_mean"]).max(initial=deviation)
            part.of(allowed)[...] = tolerance * spread + min(tolerance, ROUNDING) * np.abs(finite).max(initial=0)
        else:
            part.of(allowed)[...] = tolerance * float(np.abs(finite).max(initial=1))
    return allowed


def compare_parts(subject: BaseSource, found: List[Any], expected: List[Any], allowed: List[Any]) -> Dict[str, Any]:
    """Return the figures of each part under `checked`, beside the `difference` and `tolerance` of the worst one."""
    is_alike = [each.shape for each in found] == [each.shape for each in expected]
    rows, ratios = [], []
    for part in parts_of(subject):
        theirs = part.of(found) if is_alike else np.zeros(0)
        difference, tolerance = worst_difference(theirs, part.of(expected), part.of(allowed))
        ratios.append(share_used(difference, tolerance))
        rows.append(
            {
                "name": part.name,
                "difference": difference if np.isfinite(difference) else None,  # JSON cannot hold infinity
                "tolerance": tolerance,
                "agreement": agreement(theirs, part.of(expected), bool(part.target["classes"])),
            }
        )
    worst = rows[int(np.argmax(ratios))]
    return {
        "difference": worst["difference"],
        "tolerance": worst["tolerance"],
        "agreement": min((row["agreement"] for row in rows if row["agreement"] is not None), default=None),
        "worst": worst["name"],
        "checked": rows,
    }


def by_difference(found: List[Any], expected: List[Any], allowed: List[Any]) -> Any:
    """Return the examples' indices, from the one that uses least of its tolerance to the one that uses most."""
    ratios = np.zeros(len(expected[0]))
    for output in zip(found, expected, allowed):
        pairs = [worst_difference(*example) for example in zip(*output)]
        ratios = np.maximum(ratios, [share_used(*pair) for pair in pairs])
    return np.argsort(ratios, kind="stable")
