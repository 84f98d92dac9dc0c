"""The summary of the data that a run prints before round 1."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from meadow.data.description import Description
from meadow.data.overview import fleet_lines
from meadow.data.schema import Schema
from meadow.text import list_names, printable

FEW_VALUES = 50
COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def summary_lines(schema: Schema, devices: Mapping[str, Description]) -> Iterator[str]:
    train, test = sum(data.train for data in devices.values()), sum(data.test for data in devices.values())
    shapes = [each.shape for each in schema.inputs] or [schema.input_shape]
    shape = " and ".join("x".join(map(str, each)) for each in shapes)
    scaled = (
        ", of 16 bits and scaled by their mean and deviation"
        if schema.pixel_scale and not schema.scaled_by_model
        else ", scaled to 0-1"
        if schema.divide_by != 1
        else ", which the model scales"
        if schema.scaled_by_model
        else ""
    )
    target = f"{len(schema.classes)} classes" if schema.classes else "predicting quantities"
    if 0 < len(schema.target_values) <= FEW_VALUES:
        target = f"predicting one of {list_names(list(map(str, schema.target_values)))} for each output"
    yield f"{train:,} training and {test:,} test examples of shape {shape}{scaled}; {target}"
    overviews = {name: (data.overview, data.train + data.test) for name, data in devices.items() if data.overview}
    # The shares of a one-machine run list no files, and the overview of the whole data has already been shown.
    if lines := fleet_lines({name: each for name, each in overviews.items() if each[0].files}):
        yield "\n".join(lines)
    if schema.columns:
        yield printable(f"The inputs are {list_names([column.name for column in schema.columns])}")
    yield from look_alikes(schema.classes, schema.features)


def look_alikes(*groups: Sequence[int | str]) -> Iterator[str]:
    """Warn of classes or categories that differ only by what may be a typo. Single letters differ on purpose."""
    for names in groups:
        plain = {name: _plain(name) for name in map(str, names) if len(name) > 1}
        spellings = Counter(plain.values())
        if alike := [repr(name) for name, key in plain.items() if spellings[key] > 1]:
            yield f"These look alike, and are kept apart: {list_names(alike)}"


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", COLOUR_CODE.sub("", name)).casefold().rstrip(". ")
