"""Seeded examples with targets, stored as a device stores its own. They hold nothing of anybody's data."""

from pathlib import Path
from typing import Any

import numpy as np

from meadow.trainer.batches import Encoder, Examples


def made_up_examples(encoder: Encoder, schema: dict[str, Any], count: int, seed: int, folder: Path) -> Examples:
    """Write the examples to `folder`. A table's features are written as they are once it has been scaled."""
    random = np.random.RandomState(seed)
    x = {form["name"]: _inputs(schema, form, count, random) for form in encoder._inputs.forms}
    forms = [dict(schema, **target) for target in schema.get("targets") or [{"name": None}]]
    y = {form["name"]: _targets(form, count, random) for form in forms}
    files = {}
    for name, array in (("x", _joined(x)), ("y", _joined(y)), ("rows", np.arange(count))):
        files[name] = str(folder / f"{name}-{seed}.npy")
        np.save(files[name], array)
    return Examples(files)


def _inputs(schema: dict[str, Any], form: dict[str, Any], count: int, random: np.random.RandomState) -> Any:
    shape = (count, *form["shape"])
    if schema.get("characters"):
        return 1 + random.randint(len(schema["characters"]), size=shape)
    if schema.get("columns"):
        return random.normal(size=shape)
    # Each example has a brightness of its own, since a deep front gives almost the same features for any even noise.
    values = (random.uniform(size=shape).T * random.uniform(0.2, 1, count)).T
    return values * (255 if form.get("eight_bit_images", schema["eight_bit_images"]) else form["divide_by"])


def _targets(form: dict[str, Any], count: int, random: np.random.RandomState) -> Any:
    shape = (count, *form["output_shape"])
    if form["classes"]:
        return np.array(form["classes"])[
            random.permutation(max(count, len(form["classes"])))[:count] % len(form["classes"])
        ]
    if form.get("target_values"):
        return random.choice(form["target_values"], shape)
    if form.get("target_deviation"):
        return form.get("target_mean", 0) + form["target_deviation"] * random.normal(size=shape)
    return random.uniform(size=shape)


def _joined(arrays: dict[str | None, Any]) -> Any:
    """Return the only array, or else one with a field for each."""
    if None in arrays:
        return arrays[None]
    fields = np.dtype([(str(name), each.dtype, each.shape[1:]) for name, each in arrays.items()])
    joined = np.zeros(len(next(iter(arrays.values()))), fields)
    for name, each in arrays.items():
        joined[str(name)] = each
    return joined
