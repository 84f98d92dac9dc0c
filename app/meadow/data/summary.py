"""The summary of the data that a run prints before round 1."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from meadow.data.class_weights import training_counts
from meadow.data.description import Description
from meadow.data.from_dataset import VARYING
from meadow.data.overview import fleet_lines
from meadow.data.schema import Schema
from meadow.data.target_text import FEW_VALUES, anomaly_text, forecast_text, several_text
from meadow.text import list_names, printable

COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def summary_lines(schema: Schema, devices: Mapping[str, Description], is_private: bool = False) -> Iterator[str]:
    train, test = sum(data.train for data in devices.values()), sum(data.test for data in devices.values())
    counts = f"{train:,} training and {test:,} test examples"
    if is_private:
        counts = f"About {train:,} training examples (a noised count)" + f" and {test:,} test examples" * bool(test)
    yield f"{counts} of {_inputs(schema)}; {_job(schema)}"
    overviews = {name: (data.overview, data.train + data.test) for name, data in devices.items() if data.overview}
    # The shares of a one-machine run list no files, and the overview of the whole data has already been shown.
    if lines := fleet_lines({name: each for name, each in overviews.items() if each[0].files}):
        yield "\n".join(lines)
    if schema.columns:
        yield printable(f"The inputs are {list_names([column.name for column in schema.columns])}")
    if schema.sound and (recorded := schema.sound.recorded_rate) < schema.sound.sample_rate:
        yield f"Some or all clips were recorded at {recorded:,} Hz, and hold no sound above {recorded // 2:,} Hz"
    if schema.anomalies and (test or not is_private):
        labels = [data.anomalies for data in devices.values()]
        yield anomaly_text([each["train"] for each in labels], [each["test"] for each in labels])
    if schema.class_weights:
        weights = [f"{each} {weight:.3g}" for each, weight in zip(schema.classes, schema.class_weights, strict=True)]
        yield printable(f"The classes weigh in training: {list_names(weights)}")
        heaviest = schema.classes[schema.class_weights.index(max(schema.class_weights))]
        lacking = [name for name, data in devices.items() if not training_counts([heaviest], [data])[0]]
        if lacking and not is_private:
            problem = f"the class {heaviest} has no training example on {list_names(lacking)}, which lowers its recall"
            yield printable(f"Note: {problem}. training.optimizer: sgd suffers less from that than Adam")
    yield from look_alikes(schema.classes, *(each.classes for each in schema.targets), schema.features)


def _inputs(schema: Schema) -> str:
    if schema.sound:
        return f"{schema.input_shape[0] / schema.sound.sample_rate:g} s of sound at {schema.sound.sample_rate:,} Hz"
    shapes = [each.shape for each in schema.inputs] or [schema.input_shape]
    text = "shape " + " and ".join("x".join(map(str, each)) for each in shapes)
    if schema.from_dataset:
        return f"{text}, as the Dataset gives them"
    if schema.sixteen_bit_images and schema.pixel_scale and not schema.scaled_by_model:
        return f"{text}, of 16 bits and scaled by their mean and deviation"
    if schema.divide_by != 1:
        return f"{text}, scaled to 0-1"
    return f"{text}, which the model scales" if schema.scaled_by_model else text


def _job(schema: Schema) -> str:
    if schema.anomalies:
        return "finding anomalies"
    if schema.varying_targets:
        return VARYING
    if schema.horizon:
        return f"forecasting {forecast_text([each.name for each in schema.targets] or [schema.label], schema.horizon)}"
    if schema.targets:
        return f"predicting {several_text(schema.targets)}"
    if 0 < len(schema.target_values) <= FEW_VALUES:
        return f"predicting one of {list_names(list(map(str, schema.target_values)))} for each output"
    return f"{len(schema.classes)} classes" if schema.classes else "predicting quantities"


def look_alikes(*groups: Sequence[int | str]) -> Iterator[str]:
    """Warn of classes or categories that differ only by what may be a typo. Single letters differ on purpose."""
    for names in groups:
        plain = {name: _plain(name) for name in map(str, names) if len(name) > 1}
        spellings = Counter(plain.values())
        if alike := [repr(name) for name, key in plain.items() if spellings[key] > 1]:
            yield f"These look alike, and are kept apart: {list_names(alike)}"


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", COLOUR_CODE.sub("", name)).casefold().rstrip(". ")
