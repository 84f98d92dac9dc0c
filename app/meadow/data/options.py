"""The settings that decide how data is read. They travel to the devices, and are part of the cache's key."""

from typing import Literal, Self

from pydantic import BaseModel

from meadow.settings import Training


class Reading(BaseModel, frozen=True):
    holdout: float = 0.2  # the share that becomes the test part where there is none. At 1, all of it does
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

    @classmethod
    def of(cls, settings: Training) -> Self:
        shared = {name: getattr(settings, name) for name in cls.model_fields if name in Training.model_fields}
        return cls(**shared, user_column=settings.partition.column)

    def changed(self, **changes: object) -> Self:
        return self.model_validate(self.model_dump() | changes)
