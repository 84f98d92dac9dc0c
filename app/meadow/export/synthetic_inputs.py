"""Seeded inputs in the range that the schema gives. They hold nothing of anybody's data."""

from typing import Any, Dict, List, Tuple

import numpy as np

from meadow.export.base_source import BaseSource


def synthetic_inputs(subject: BaseSource, count: int) -> List[Any]:
    random, schema, arrays = np.random.RandomState(0), subject.schema, []
    for place, form in enumerate(subject.inputs.forms):
        shape = (count, *form["shape"])
        if schema["columns"]:
            rows = (count, *schema["input_shape"][:-1])
            values = np.concatenate([_column(column, rows, random) for column in schema["columns"]], axis=-1)
        elif schema["characters"] is not None:
            values = 1 + random.randint(len(schema["characters"]), size=shape)
        elif schema.get("sixteen_bit_images"):
            mean, deviation = schema["pixel_scale"] or (0.5, 0.2)
            values = random.normal(mean, deviation, shape).clip(0, 1) * np.iinfo(np.uint16).max / form["divide_by"]
        elif form.get("eight_bit_images", schema["eight_bit_images"]):
            values = random.randint(256, size=shape) / form["divide_by"]
        elif schema.get("sound"):
            values = (random.normal(size=shape).T * np.geomspace(0.001, 0.3, count)).T.clip(-1, 1)  # quiet to loud
        else:
            tokens = subject.vocabulary(place)
            values = random.randint(tokens, size=shape) if tokens else random.uniform(size=shape)
        arrays.append(values)
    arrays = subject.shaped(arrays)
    return arrays if subject.graph.threshold is None else [_from_normal_to_anomalous(subject, arrays[0])]


def _from_normal_to_anomalous(subject: BaseSource, noise: Any) -> Any:
    """Blend noise with its reconstruction, so that the scores lie on both sides of the threshold."""
    mean, deviation = subject.graph.scale or (0, 1)
    normal = np.reshape(subject.own_outputs(subject.graph.scaled([noise]))[0], noise.shape) * deviation + mean
    return (normal + ((noise - normal).T * np.geomspace(0.01, 4, len(noise))).T).astype(np.float32)


def _column(column: Dict[str, Any], rows: Tuple[int, ...], random: np.random.RandomState) -> Any:
    if column["categories"]:
        return np.eye(len(column["categories"]))[random.randint(len(column["categories"]), size=rows)]
    return random.normal(column["mean"], column["deviation"], (*rows, 1))
