"""Describes each output of an exported model, for meadow.json."""

from typing import Any

from meadow.data.schema import Schema
from meadow.data.target_schema import Target

CLASS_OUTPUTS = {
    "probabilities": "A probability for each of `classes`. A single number is that of the second class.",
    "logits": "A logit for each of `classes`. A single number is that of the second class.",
    "class": "An index into `classes`, once it is rounded.",
    None: "A score for each of `classes`.",
}


def describe_outputs(schema: Schema) -> list[dict[str, Any]]:
    """Return each output's `name`, `kind` and `meaning`, in the model's order."""
    if schema.anomalies:
        return [
            {"name": "score", "kind": "score", "meaning": "The mean squared error of the reconstructed, scaled input."},
            {"name": "anomaly", "kind": "verdict", "meaning": "1 if the score is above `threshold`, else 0."},
        ]
    if has_unnamed_labels(schema):
        form = schema.outputs or "probabilities"
        return [
            {"name": "labels", "kind": "labels", "given_as": form, "meaning": f"The {form} that each label applies."}
        ]
    lone = Target(**schema.model_dump() | {"name": schema.label or ("class" if schema.classes else "value")})
    targets = [_describe_target(target, schema.horizon) for target in schema.targets or [lone]]
    if schema.targets and schema.single_output:
        meaning = "One number for each of `targets`, in their order."
        return [{"name": "targets", "kind": "targets", "targets": targets, "meaning": meaning}]
    return targets


def has_unnamed_labels(schema: Schema) -> bool:
    """Whether the target is a row of yes-or-no labels, from one array and not from named columns."""
    is_a_row = not (schema.targets or schema.classes) and len(schema.output_shape) == 1
    return is_a_row and schema.reading.get("target") == "labels"


def forecast_features(schema: Schema) -> dict[str, int]:
    """Return, by the name of each column that is forecast, its index among the features."""
    places = {feature.casefold(): place for place, feature in enumerate(schema.features)}
    names = [target.name for target in schema.targets] or [schema.label or ""]
    return {name: places[name.casefold()] for name in names if schema.horizon and name.casefold() in places}


def _describe_target(target: Target, horizon: int | None) -> dict[str, Any]:
    if target.classes:
        classes = {"classes": target.classes, "given_as": target.outputs}
        return {"name": target.name, "kind": "class"} | classes | {"meaning": CLASS_OUTPUTS[target.outputs]}
    if horizon:
        meaning = f"The column's value {horizon} row(s) after the window's last row, in the column's units."
        return {"name": target.name, "kind": "forecast", "meaning": meaning}
    return {
        "name": target.name,
        "kind": "value",
        "meaning": "The predicted value, as the targets give it.",
    }
