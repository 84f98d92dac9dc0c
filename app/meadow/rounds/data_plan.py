"""How every machine of a run is to read its data."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from meadow.data.options import Reading
from meadow.data.readers.images import Shape
from meadow.data.schema import Schema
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
        self.reading, self._released_examples = reading or Reading.of(settings), released_examples or {}
        self._common = {"load_data_in": load_data_in, "limit": settings.prepare_limit, "target": settings.target}
        self._choose_shape = choose_shape

    def header(self, device: str = "") -> dict[str, Any]:
        own = {"released_examples": self._released_examples.get(device)}
        return self._common | {"reading": self.reading.model_dump(mode="json") | own}

    def settle_image_shape(self, stored: Collection[Shape]) -> None:
        if self.reading.image_shape is None:
            self.reading = self.reading.changed(image_shape=self._choose_shape(stored))

    def follow(self, schema: Schema) -> None:
        self.reading = schema.reading_again(self.reading)
