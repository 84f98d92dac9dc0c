"""Builds meadow.json, which tells a program how to prepare inputs for the exported model, and what comes out."""

from typing import Any

from meadow.data.readers.clips import FULL_SCALE
from meadow.data.schema import Schema
from meadow.export.base_source import BaseSource
from meadow.export.input_descriptions import describe_inputs
from meadow.export.output_meanings import describe_outputs, forecast_features
from meadow.export.targets import FILES
from meadow.settings import Training


def describe_export(subject: BaseSource, format: str) -> dict[str, Any]:
    schema = subject.schema
    inputs = describe_inputs(subject, **input_facts(Schema(**schema)))
    described = describe_schema(schema, format) | {"inputs": inputs}
    if format == "keras":
        described["arrangement"] = subject.inputs.arranged(list(range(len(inputs))))
        described["custom_objects"] = subject.own_classes()
        if subject.graph.scale:  # the scaling layers are then a model around the user's own
            inputs[0] |= {"name": "features", "shape": schema["input_shape"]}
            described["arrangement"] = 0
    described["schema"] = described.pop("schema")  # the longest part comes last
    return described


def describe_schema(schema: dict[str, Any], format: str) -> dict[str, Any]:
    """Return the part of the description that needs no model. Its `inputs` are still empty."""
    described = {"file": FILES[format], "classes": schema["classes"], "inputs": []}
    described["outputs"] = describe_outputs(Schema(**schema))
    return described | ({"horizon": schema["horizon"]} if schema.get("horizon") else {}) | {"schema": schema}


def input_facts(schema: Schema) -> dict[str, Any]:
    return {"same_as_now": forecast_features(schema), "full_scale": FULL_SCALE}


def reading_facts(settings: Training, schema: Schema) -> dict[str, Any]:
    """Return how the run read its files, so that a prediction can read others alike."""
    stated = {"decimal": settings.decimal, "user_column": settings.partition.column}
    return dict.fromkeys(stated) | schema.reading | {key: value for key, value in stated.items() if value}
