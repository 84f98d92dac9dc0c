"""What a device reports to the server about its data: shapes, counts and averages, never an example."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from meadow.data import limits
from meadow.data.arrays import Array, chunks, is_images, mapped
from meadow.data.dataset import Column, Dataset, Findings, Sound
from meadow.data.drift.profiling import profile_of
from meadow.data.from_dataset import IfFromDataset
from meadow.data.overview import Overview
from meadow.data.profile import Profile
from meadow.data.row_hashes import content_digest
from meadow.data.spreads import UNBOUNDED, Spread, column_spreads, pixel_spread
from meadow.data.target_description import (
    MOST_TARGETS,
    AnomalyLabels,
    DescribedTarget,
    Examples,
    NamedTarget,
    Shape,
    count_anomalies,
    describe_several,
    describe_target,
)

NAMED = 10


class DescribedColumn(Column, Spread):
    count: Examples | None = None  # the number of values behind the spread. None for all training examples
    has_outliers: bool = False


class Input(BaseModel):
    name: str
    shape: Shape
    eight_bit_images: bool


class Description(DescribedTarget, BaseModel):
    train: Examples
    test: Examples
    input_shape: Shape  # of the first input. For a table, the last axis is its columns
    eight_bit_images: bool
    inputs: Annotated[list[Input], Field(max_length=100)] = []  # where there are several
    columns: Annotated[list[DescribedColumn], Field(max_length=limits.COLUMNS)] = []
    characters: Annotated[str, Field(max_length=limits.CHARACTERS)] | None = None  # where the inputs are text
    findings: Findings = Findings()
    evaluate_only: bool = False
    light: Annotated[bool, Field(exclude_if=lambda light: not light)] = False  # the device has that role
    empty_columns: Annotated[list[str], Field(max_length=limits.COLUMNS)] = []
    identifying: Annotated[list[str], Field(max_length=limits.COLUMNS)] = []
    pixel_spread: Spread | None = None  # of 16-bit images
    overview: Overview | None = None  # Meadow 0.2 sends none
    targets: Annotated[list[NamedTarget], Field(max_length=MOST_TARGETS)] = []  # where there are several
    horizon: Annotated[int, Field(ge=1)] | None = None  # of a forecast
    anomalies: dict[Literal["train", "test"], AnomalyLabels] = {}  # under `target: anomalies`
    sound: Sound | None = None
    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None  # of the content. Meadow 0.2 sends none
    profile: Profile | None = None  # nor this
    from_dataset: IfFromDataset = None

    @property
    def sixteen_bit_images(self) -> bool:
        return self.pixel_spread is not None


def describe(dataset: Dataset, target: str) -> Description:
    """Return the data's description. `target` is that setting: labels are not listed if it makes them quantities."""
    description = describe_content(dataset, target)
    description.digest, description.profile = content_digest(dataset), profile_of(dataset, target)
    return description


def describe_content(dataset: Dataset, target: str) -> Description:
    """Return the description without its digest and its profile."""
    train, test = dataset.parts["train"], dataset.parts["test"]
    x, layout = mapped(train.x), dataset.layout
    anomalies = {"train": count_anomalies(train), "test": count_anomalies(test)} if target == "anomalies" else {}
    as_given = bool(layout.from_dataset)
    inputs = [_input(name, x[name], as_given) for name in x.dtype.names or ()]
    first = inputs[0] if inputs else _input("x", x, as_given)
    description = Description(
        **dict(describe_target(dataset, target)),
        train=len(train.rows),
        test=len(test.rows),
        input_shape=[*filter(None, [layout.window]), *first.shape],
        eight_bit_images=first.eight_bit_images,
        inputs=inputs,
        columns=_columns(dataset) if layout.columns else [],
        findings=dataset.findings.shortened(NAMED),
        empty_columns=layout.empty_columns,
        identifying=layout.identifying,
        pixel_spread=pixel_spread(chunks(train.x, train.rows)) if layout.sixteen_bit else None,
        overview=dataset.overview.without_ranges(),
        targets=describe_several(dataset, target),
        horizon=layout.horizon,
        anomalies=anomalies,
        sound=layout.sound,
        from_dataset=layout.from_dataset,
    )
    if x.dtype.kind == "U":
        description.input_shape, description.characters = _text(dataset)
    return description


def _columns(dataset: Dataset) -> list[DescribedColumn]:
    train, layout = dataset.parts["train"], dataset.layout
    # A forecast's own row holds its target, and its window ends earlier. A share stores whole windows.
    rows = train.rows - layout.horizon if layout.horizon and layout.window else train.rows
    bounds = [layout.bounds.get(column.name, UNBOUNDED) for column in layout.columns]
    return [
        DescribedColumn(
            **column.model_dump(),
            **({} if column.categories else spread.model_dump() | {"count": count}),
            has_outliers=column.name in layout.bounds,
        )
        for column, (count, spread) in zip(layout.columns, column_spreads(chunks(train.x, rows), bounds), strict=True)
    ]


def _input(name: str, x: Array, as_given: bool) -> Input:
    holds_images = is_images(x) and not as_given
    shape = [*x.shape[1:], 1] if x.ndim == 1 or (holds_images and x.ndim == 3) else list(x.shape[1:])
    return Input(name=name, shape=shape, eight_bit_images=holds_images)


def _text(dataset: Dataset) -> tuple[list[int], str]:
    length, codes = 1, set()
    for part in dataset.parts.values():
        for texts in chunks(part.x, part.rows):
            length = max(length, int(np.char.str_len(texts).max()))
            codes.update(np.unique(texts.astype(texts.dtype.newbyteorder("=")).view(np.uint32)).tolist())
    limits.require_at_most(length, limits.TEXT_LENGTH, "characters in an example", "the text")
    limits.require_at_most(len(codes), limits.CHARACTERS, "different characters", "the text")
    return [length], "".join(map(chr, sorted(codes - {0})))
