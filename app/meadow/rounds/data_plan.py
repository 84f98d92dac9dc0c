"""How every machine of a run is to read its data."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

from meadow.data.options import Reading
from meadow.data.readers.images import Shape
from meadow.data.schema import Schema
from meadow.protocol.requests import DataOptions
from meadow.settings import Training


class DataPlan:
    def __init__(
        self,
        settings: Training,
        load_data_in: str | None,
        choose_shape: Callable[[Collection[Shape]], Shape],
        reading: Reading | None = None,
        released_examples: Mapping[str, int] | None = None,
    ) -> None:
        self._settings, self._load_data_in, self._choose_shape = settings, load_data_in, choose_shape
        self._released_examples = released_examples or {}
        self.options = cache(self._options)  # every request carries them, and they are settled before round 1
        self.reading = reading or Reading.of(settings)

    @property
    def reading(self) -> Reading:
        return self._reading

    @reading.setter
    def reading(self, reading: Reading) -> None:
        self._reading = reading
        self.options.cache_clear()

    def header(self, device: str = "") -> dict[str, Any]:
        return self.options(device).model_dump()

    def settle_image_shape(self, stored: Collection[Shape]) -> None:
        """Choose the shape that images are decoded to, given the shapes that devices store. The first choice holds."""
        if self.reading.image_shape is None:
            self.reading = self.reading.changed(image_shape=self._choose_shape(stored))

    def follow(self, schema: Schema) -> None:
        """Read data from now on as it was read for this schema."""
        self.reading = schema.reading_again(self.reading)

    def _options(self, device: str) -> DataOptions:
        return DataOptions(
            load_data_in=self._load_data_in,
            limit=self._settings.prepare_limit,
            target=self._settings.target,
            reading=self.reading.model_dump(mode="json") | {"released_examples": self._released_examples.get(device)},
        )
