"""The settings that decide how data is read. They are sent to the devices, and are part of the cache's key."""

import hashlib
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel

from meadow.seeds import derive_seed
from meadow.settings import IF_SET, DeclaredColumn, Privacy, Training

# What `predict` needs to read a file as training did.
FOR_PREDICTING = {
    "revision",
    "decimal",
    "user_column",
    "encoding",
    "missing",
    "time",
    "max_gap",
    "inputs",
    "target",
    "window",
    "stride",
    "private",
}
PRIVATE_SPLIT = "-private"  # ends the name of a private run's split


class Declarations(BaseModel, frozen=True):
    """What `privacy` declares of the data. Names match in any case."""

    classes: list[int | str] | dict[str, list[int | str]] | None = None
    columns: dict[str, DeclaredColumn] | None = None

    @classmethod
    def of(cls, privacy: Privacy) -> Self:
        return cls(classes=privacy.classes, columns=privacy.columns)

    def classes_of(self, target: str) -> list[int | str] | None:
        if not isinstance(self.classes, dict):
            return self.classes
        return {name.casefold(): each for name, each in self.classes.items()}.get(target.casefold())

    def column(self, name: str) -> DeclaredColumn | None:
        return next((each for key, each in (self.columns or {}).items() if key.casefold() == name.casefold()), None)


class SplitOrigin(BaseModel, frozen=True):
    """Identifies a split into training and test data, which one run begins and each run `--from` that run keeps."""

    name: str
    seed: int
    columns: tuple[str, ...] = ()  # the columns that identify a row. Empty for all that could be inputs
    window: int | None = None
    released: dict[str, Any] | None = None  # the first run's Reading, if Meadow 0.2 made its split
    unknown_before: str | None = None  # the run that began from weights which may have trained on any example of then

    @classmethod
    def of(cls, settings: Training) -> Self:
        shaping = settings.model_dump_json(include={"holdout", "label", "inputs", "ignore", "categorical", "window"})
        shaping += f" horizon {settings.horizon}" * bool(settings.horizon) + " anomalies" * (
            settings.target == "anomalies"
        )
        window = settings.window_rows and settings.window_rows + (settings.horizon or 0)
        name = f"{derive_seed(settings.seed, shaping):08x}" + PRIVATE_SPLIT * bool(settings.privacy)
        return cls(name=name, seed=settings.seed, window=window)

    def with_columns(self, identifying: Iterable[str]) -> Self:
        """Fix the columns that identify a row, so that a column that is added later changes no row's key."""
        return self.model_copy(update={"columns": self.columns or tuple(dict.fromkeys(identifying))})

    def file_name(self, data: bytes = b"") -> str:
        """Return a safe file name for the record of this split. With a path as `data`, each path gets its own."""
        return f"{hashlib.sha256(self.name.encode() + data).hexdigest()[:16]}.npy"


class Reading(BaseModel, frozen=True):
    """The settings for reading data. The defaults match Meadow 0.2, whose servers and exports give no newer key."""

    holdout: float = 0.2  # the share that is held out for testing if the data has no test part. 1 for all
    seed: int = 0
    label: str | None = None
    inputs: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    decimal: Literal["point", "comma"] | None = None
    window: int | None = None
    stride: int = 1
    user_column: str | None = None
    image_shape: tuple[int, int, int] | None = None  # None until the server has chosen it
    revision: Literal[1, 2] = 1  # of the rules for reading: 1 is Meadow 0.2's
    target: str = "auto"
    encoding: str = "utf-8"
    subfolders: bool = False
    missing: Literal["fill", "drop"] = "drop"
    time: str = "none"
    max_gap: float | None = None
    split: SplitOrigin | None = None
    known_inputs: tuple[str, ...] = ()  # columns that the model takes, whatever they look like now
    released_examples: int | None = None  # how many examples there were when Meadow 0.2 split them
    labels: tuple[str, ...] = ()  # where there are several label columns. `label` is then the first
    horizon: int | None = None
    user_by: Literal["file", "folder"] | None = None
    sample_rate: int = 16000
    clip_length: float = 1.0  # seconds
    private: Annotated[Declarations | None, IF_SET] = None  # no training example may then affect another example

    @classmethod
    def of(cls, settings: Training) -> Self:
        """Return the reading of a new run."""
        shared = {name: getattr(settings, name) for name in cls.model_fields if name in Training.model_fields}
        labels, partition = settings.labels, settings.partition
        shared |= {
            "label": next(iter(labels), None),
            "labels": labels * (len(labels) > 1),
            "window": settings.window_rows,
            "private": settings.privacy and Declarations.of(settings.privacy),
        }
        return cls(
            **shared, user_column=partition.column, user_by=partition.by, revision=2, split=SplitOrigin.of(settings)
        )

    @property
    def is_0_2(self) -> bool:
        """Whether to read exactly the rows that Meadow 0.2 read. Its split depends on their number."""
        return self.revision == 1

    def changed(self, **changes: object) -> Self:
        return self.model_validate(self.model_dump() | changes)
