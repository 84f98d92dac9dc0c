"""What a run says of its data before round 1."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from meadow.data.description import Description
from meadow.data.overview import fleet_lines
from meadow.data.schema import Schema
from meadow.text import list_names, printable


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
    target = "predicting 0 or 1 for each output" if schema.target_values == [0, 1] else target
    yield f"{train:,} training and {test:,} test examples of shape {shape}{scaled}; {target}"
    overviews = {name: (data.overview, data.train + data.test) for name, data in devices.items() if data.overview}
    # The shares of a one-machine run name no files, and their whole has been shown.
    if lines := fleet_lines({name: each for name, each in overviews.items() if each[0].files}):
        yield "\n".join(lines)
    if schema.columns:
        yield printable(f"The inputs are {list_names([column.name for column in schema.columns])}")
    for names in (list(map(str, schema.classes)), schema.features):
        if alike := _alike(names):
            yield f"These look alike, and are kept apart: {list_names(alike)}"


def _alike(names: Sequence[str]) -> list[str]:
    """Single characters differ in case on purpose, as in handwriting."""
    plain = {name: name.casefold().rstrip(". ") for name in names if len(name) > 1}
    spellings = Counter(plain.values())
    return [repr(name) for name, key in plain.items() if spellings[key] > 1]
