"""Decoded data: raw arrays on disk, and which of their rows are for training and for testing."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from meadow import formats
from meadow.files import write_json

INDEX = "meadow-data.json"


Array = NDArray[Any]


@dataclass(frozen=True)
class Part:
    x: Path
    y: Path
    rows: Array


@dataclass(frozen=True)
class Dataset:
    folder: Path
    parts: dict[str, Part]  # train and test

    def files(self, name: str) -> dict[str, str]:
        """A part, as a trainer's request names it."""
        part = self.parts[name]
        return {"x": str(part.x), "y": str(part.y), "rows": str(self.folder / f"rows_{name}.npy")}

    def save(self) -> Self:
        """The index is written last, so a folder that has one is complete."""
        self.folder.mkdir(parents=True, exist_ok=True)
        index: dict[str, Any] = {"format": formats.DATASET}
        for name, part in self.parts.items():
            np.save(self.files(name)["rows"], part.rows)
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
        return cls(folder, parts)


def mapped(path: Path) -> Array:
    array: Array = np.load(path, mmap_mode="r")
    return array
