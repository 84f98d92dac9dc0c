"""The record of the examples that have trained privately. None of them is ever held out again.

```
NAME.npy     the examples' keys, as in a record of sides
NAME.json    the columns that a table row's key is made from, and the ways in which the data has been read
```
"""

import shutil
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from meadow import formats
from meadow.data.arrays import Array
from meadow.data.example_keys import uniform
from meadow.data.private.errors import PublicError
from meadow.data.sides import BOTH, TEST, TRAIN, UNKNOWN, Sides
from meadow.files import write_json

ON_A_DEVICE = "private-split.npy"  # in its records
SEED = 0  # not the run's, so that every private run holds out the same examples
WAYS_KEPT = 20
OWN_TEST_PART = "give the data a test part of its own, with examples that have never trained"


class Index(BaseModel):
    format: int = formats.PRIVATE_SPLIT
    columns: list[str] = []
    ways: list[int] = []


class PrivateRecord:
    def __init__(self, path: Path | None) -> None:
        """Load the record. Without a `path`, it is empty and is never saved. Raise PublicError if it is damaged."""
        self._path, self._sides, self.index = path, Sides(path), Index()
        is_damaged = self._sides.is_damaged
        if path and _index_of(path).exists():
            try:
                self.index = Index.model_validate_json(_index_of(path).read_bytes())
                is_damaged |= not path.exists() or self.index.format != formats.PRIVATE_SPLIT
            except ValidationError:
                is_damaged = True
        if path and is_damaged:
            hint = f"Restore {path.stem}.* in {path.parent}. Or delete those files, and {OWN_TEST_PART}."
            raise PublicError("its record of the examples that have trained privately is damaged", hint)

    def has_trained(self, keys: Array) -> Array:
        return np.isin(self._sides.of(keys), (TRAIN, BOTH))

    def holds_out(self, keys: Array, share: float) -> Array:
        """Return which examples are held out. That depends on each one's own key alone."""
        held: Array = (uniform(keys, SEED) < share) & ~self.has_trained(keys)
        return held

    def require_recognised(self, way: int, keys: Array, held: Array) -> None:
        """Raise PublicError if the data is read in a new `way` that gives the earlier examples other keys."""
        if not self.index.ways or way in self.index.ways:
            return
        found, tested = self._sides.of(np.unique(keys)), len(self._sides) - len(self._sides.training_only())
        # Held-out examples decide where there were any, so that the refusal tells of no training example.
        known, earlier = (found >= TEST, tested) if tested else (found != UNKNOWN, len(self._sides))
        if 2 * np.count_nonzero(known) < min(earlier, len(np.unique(held)) or 1):
            raise read_differently()

    def add(self, trained: Array, held: Array, columns: list[str], way: int) -> None:
        """Record the examples, and save. A copy of a held-out example does not count as trained."""
        trained = trained[~np.isin(trained, held)]
        self._sides.add(np.concatenate([trained, held]), np.repeat([TRAIN, TEST], [len(trained), len(held)]))
        if self._path:
            ways = [each for each in self.index.ways if each != way][-WAYS_KEPT:]
            self.index = Index(columns=self.index.columns or columns, ways=[*ways, way])
            write_json(_index_of(self._path), self.index.model_dump())


def read_differently() -> PublicError:
    return PublicError(
        "its data is read differently than in its earlier private runs, so it cannot tell which examples "
        "have trained, and might score them as held-out ones",
        f"Go back to the earlier columns, window or load_data. Or {OWN_TEST_PART}.",
    )


def exists(path: Path) -> bool:
    return path.exists() or _index_of(path).exists()


def copy_record(path: Path, copy: Path) -> Path:
    for source, target in ((path, copy), (_index_of(path), _index_of(copy))):
        if source.exists():
            shutil.copyfile(source, target)
    return copy


def _index_of(path: Path) -> Path:
    return path.with_suffix(".json")
