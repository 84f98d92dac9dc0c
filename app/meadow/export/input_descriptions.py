"""Describes each input of an exported model, for meadow.json. A device may do this, on Python 3.6."""

from typing import Any, Dict, List

from meadow.export.base_source import BaseSource


def describe_inputs(subject: BaseSource, same_as_now: Dict[str, int], full_scale: float) -> List[Dict[str, Any]]:
    """The last two arguments are `manifest.input_facts`, which needs a newer Python."""
    return [
        {
            **each,
            "dtype": "float32",
            "divide_by": form["divide_by"],
            **_preprocessing(subject.schema, form, same_as_now, full_scale),
        }
        for each, form in zip(subject.graph.inputs, subject.inputs.forms)
    ]


def _preprocessing(
    schema: Dict[str, Any], form: Dict[str, Any], same_as_now: Dict[str, int], full_scale: float
) -> Dict[str, Any]:
    divided = f"divided by {form['divide_by']:g}" if form["divide_by"] != 1 else "not scaled"
    if schema.get("from_dataset"):
        steps = "As the run's Dataset gives an example, after its transforms. So an image has its channels first."
        return {"kind": "numbers", "preprocessing": steps}
    if schema["columns"]:
        steps = "Raw values in the order of `features`. COLUMN=CATEGORY is 1 where the row has that category, else 0."
        table = {"kind": "table", "features": schema["features"]}
        if len(schema["input_shape"]) > 1:
            table["window"] = schema["input_shape"][0]
            steps += " An example is `window` rows in a row, the oldest first."
        if schema.get("horizon"):
            table["same_as_now"] = same_as_now
        return {**table, **_cleaning_rules(schema, steps)}
    if schema.get("sound"):
        return _sound(schema, form, full_scale)
    if schema["characters"] is not None:
        steps = "Each character is 1 plus its place in `characters`. Pad with 0 at the front."
        return {"kind": "text", "characters": schema["characters"], "preprocessing": steps}
    if form.get("eight_bit_images", schema["eight_bit_images"]) or schema.get("sixteen_bit_images"):
        white = 65535 if schema.get("sixteen_bit_images") else 255
        shape = form["shape"]
        colours = {1: "grey", 3: "RGB", 4: "RGBA"}.get(shape[2] if len(shape) == 3 else 1, f"{shape[-1]} channels")
        steps = f"Upright, in {colours}, stretched bilinearly to the shape; values of 0 to {white}, {divided}."
        return {"kind": "image", "preprocessing": steps}
    return {"kind": "numbers", "preprocessing": f"Values as in the training data, {divided}."}


def _sound(schema: Dict[str, Any], form: Dict[str, Any], full_scale: float) -> Dict[str, Any]:
    rate, samples, peak = schema["sound"]["sample_rate"], schema["input_shape"][0], full_scale / form["divide_by"]
    steps = (
        f"{samples} samples at {rate} Hz, from {-peak:g} to {peak:g}: 16-bit samples divided by {form['divide_by']:g}. "
        "Average the channels, and keep the loudness. "
        "Of a longer recording take the loudest part, and pad a shorter one with zeros at the end."
    )
    facts = {"sample_rate": rate, "samples": samples, "mono": True, "range": [-peak, peak], "padding": "zeros_at_end"}
    return {"kind": "sound", **facts, "preprocessing": steps}


def _cleaning_rules(schema: Dict[str, Any], steps: str) -> Dict[str, Any]:
    """Return how a program must treat missing values and outliers, since the model handles neither."""
    columns = schema["columns"]
    found = {
        "carry": {each["name"]: each["carry"] for each in columns if each.get("carry")},
        "fill": {each["name"]: each["fill"] for each in columns if each.get("fill") is not None},
        "clip": {each["name"]: each["clip"] for each in columns if each.get("clip") and not schema.get("anomalies")},
    }
    rules: Dict[str, Any] = {key: values for key, values in found.items() if values}
    if "carry" in rules:
        steps += " For a missing value, repeat the column's last reading for up to `carry` rows."
    if "fill" in rules:
        is_series = len(schema["input_shape"]) > 1
        steps += (
            " Skip a window with a longer gap, and use `fill` for a column that is always empty."
            if is_series
            else " For a value that is still missing, use the column's `fill`."
        )
    if "clip" in rules:
        steps += " Keep the columns in `clip` within those bounds."
    if rules and schema.get("anomalies"):
        steps += " A filled value can hide a fault, so report the gap too."
    return {**rules, "preprocessing": steps}
