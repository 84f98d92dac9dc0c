"""Decoded data: raw arrays on disk, and which of their rows are for training and for testing."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from meadow import formats
from meadow.data.arrays import Array
from meadow.data.from_dataset import IfFromDataset
from meadow.data.overview import Overview
from meadow.files import sync, write_json
from meadow.text import printable

INDEX = "meadow-data.json"


class Column(BaseModel):
    name: str
    categories: list[str] | None = None  # the array holds an index into these. None for a column of numbers
    carry: int = 0  # a reading is carried forward over up to this many missing values


class Sound(BaseModel):
    sample_rate: int  # of the clips, as the model takes them
    recorded_rate: int  # the lowest rate that is common among the files. No sound lies above half of it


class Layout(BaseModel):
    """What the numbers in an array mean. In a table, NaN is a missing value."""

    columns: list[Column] = []
    window: int | None = None  # an example is this many rows, ending with its own
    empty_columns: list[str] = []  # inputs that have no value here, and so are not in the array
    identifying: list[str] = []  # the columns that identify a row, so that it stays training or test data
    bounds: dict[str, tuple[float, float]] = {}  # by column with outliers, the range of its normal values
    sixteen_bit: bool = False  # the examples are images, with values up to 65,535
    horizon: int | None = None  # a forecast's window ends this many rows before the example's own row
    overlap: int = 1  # where whole windows are stored, this many in a row share a row of their table
    sound: Sound | None = None  # the examples are clips, as int16 samples
    from_dataset: IfFromDataset = None


class Findings(BaseModel):
    """The notes and the unreadable items that reading the data found, to be shown to the user."""

    unreadable: int = 0
    named: list[str] = []  # the first unreadable items, each with its reason
    notes: list[str] = []
    filled_cells: int = 0  # the number of cells with text where a number belongs
    named_cells: list[str] = []

    def lines(self) -> list[str]:
        lines = [
            *self.notes,
            *_listing(self.unreadable, "unreadable, and left out", self.named),
            *_listing(self.filled_cells, "cell(s) unreadable, and taken as missing", self.named_cells),
        ]
        return list(map(printable, lines))

    def shortened(self, most: int) -> Self:
        lists = {"named": self.named[:most], "notes": self.notes[: 3 * most], "named_cells": self.named_cells[:most]}
        return self.model_copy(update=lists)


def _listing(count: int, what: str, named: list[str]) -> list[str]:
    more = count - len(named)
    return [f"{count:,} {what}:", *(f"  {each}" for each in named), *[f"  and {more:,} more"] * (more > 0)] * bool(
        count
    )


@dataclass(frozen=True)
class Part:
    """The training or the test part of a data set: some `rows` of the arrays in `x` and `y`."""

    x: Path
    y: Path
    rows: Array

    @property
    def users(self) -> Path:
        """The file that gives each row's index into the data set's users, if there are users."""
        return self.y.with_name(f"users{self.y.name[1:]}")


@dataclass(frozen=True)
class Dataset:
    folder: Path
    parts: dict[str, Part]  # train and test
    layout: Layout = field(default_factory=Layout)
    users: list[str] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)
    overview: Overview = field(default_factory=Overview)

    def files(self, name: str) -> dict[str, str]:
        """Return the paths of a part's files, as a request to the trainer gives them."""
        part, rows = self.parts[name], self.folder / f"rows_{name}.npy"
        return {"x": str(part.x), "y": str(part.y), "rows": str(rows), "index": str(self.folder / INDEX)}

    def save(self) -> Self:
        """Write the rows and then the index, so that a folder with an index is complete."""
        self.folder.mkdir(parents=True, exist_ok=True)
        index: dict[str, Any] = {
            "format": formats.DATASET,
            "layout": self.layout.model_dump(),
            "users": self.users,
            "findings": self.findings.model_dump(),
            "overview": self.overview.model_dump(),
        }
        for name, part in self.parts.items():
            np.save(rows := Path(self.files(name)["rows"]), part.rows)
            sync(rows)
            index[name] = {"x": os.path.relpath(part.x, self.folder), "y": os.path.relpath(part.y, self.folder)}
        write_json(self.folder / INDEX, index)
        return self

    @classmethod
    def open(cls, folder: Path) -> Self:
        index = formats.read_versioned(folder / INDEX, formats.DATASET)
        parts = {
            name: Part(folder / index[name]["x"], folder / index[name]["y"], np.load(folder / f"rows_{name}.npy"))
            for name in ("train", "test")
        }
        findings, overview = Findings(**index["findings"]), Overview(**index.get("overview", {}))
        return cls(folder, parts, Layout(**index["layout"]), index["users"], findings, overview)
