"""One request on a device, with the data, the model and the trainer that its handlers use."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from meadow.client.device_data import DeviceData
from meadow.client.device_store import DeviceStore
from meadow.client.disclosure_data import require_same_kinds, with_known_classes
from meadow.client.input_cache import InputCache
from meadow.client.limit_keeper import LimitKeeper
from meadow.data.dataset import Dataset
from meadow.data.options import Reading
from meadow.data.prepare import UserLoader
from meadow.data.schema import Schema
from meadow.pins import Identity
from meadow.process.trainer import Trainer
from meadow.protocol.requests import Context, Part
from meadow.trainer.wire import Packet

# The part of the data that each operation uses.
PARTS = {"evaluate": "test", "train": "train", "personalize": "train", "scores": "test"}
FOR_THE_NODE = {"device", "round", "later_rounds", "chance"}  # fields of a part that the trainer does not take
MODEL_FILES = {"model": "definition.json", "frozen": "frozen.npz", "blueprint": "blueprint.json"}  # by input


@dataclass(frozen=True)
class Work:
    context: Context
    path: Path  # of the data
    data: DeviceData
    inputs: InputCache
    code: Path | None  # the folder of the user's code
    trainer: Trainer
    store: DeviceStore
    limits: LimitKeeper
    identity: Identity
    with_context: Callable[[Context], "Work"] | None = None  # for a request about several models

    @cached_property
    def definition(self) -> dict[str, Any]:
        """The model's definition, as the trainer takes it."""
        files = {name: str(self.inputs.path(digest)) for name, digest in self.context.inputs.items()}
        return _read_json(files["model"]) | {
            "xla": self.context.gpu["xla"],
            "code": self.code and str(self.code),
            "frozen": files["frozen"],
            "blueprint": files.get("blueprint"),
        }

    @property
    def dataset(self) -> Dataset:
        if self.path in self.data.datasets:
            return self.data.datasets[self.path]
        schema = Schema(**self.definition["schema"])
        return self.data.read_again(self.path, self.context, self.loader(), schema, self.identity.records)

    def files(self, op: str) -> dict[str, str]:
        """Return the files of the examples that an operation uses."""
        if self.context.privacy:
            require_same_kinds(self.dataset, self.definition["schema"])
            if op != "train":  # DP-SGD leaves them out after sampling
                return with_known_classes(
                    self.dataset, PARTS[op], self.definition["schema"], self.data.scratch.with_name("known-rows")
                )
        return self.dataset.files(PARTS[op])

    def read_input(self, digest: str) -> dict[str, Any]:
        return _read_json(str(self.inputs.path(digest)))

    def model_files(self) -> dict[str, Path]:
        """Return all that builds the model, by the names that the store gives it."""
        digests = self.context.inputs
        files = {file: self.inputs.path(digests[name]) for name, file in MODEL_FILES.items() if name in digests}
        return files | ({"code": self.code} if self.code else {})

    def loader(self) -> UserLoader | None:
        """Return the user's `load_data`, if the run has one."""
        options = self.context.data
        if not (options.load_data_in and self.code):
            return None
        file, seed = self.code / options.load_data_in, Reading(**options.reading).seed
        return self.trainer.loader(file, seed, self.context.run, options.limit, private=True)

    def ask_trainer(self, op: str, weights: bytes, part: Part, **more: Any) -> Packet:
        dataset, ends = self.dataset, self._ends
        arguments = part.model_dump(exclude_unset=True, exclude=FOR_THE_NODE) | self.limits.for_trainer(op) | more
        if op in PARTS:
            features = str(self.data.features)
            arguments["data"] = self.files(op) | {"run": self.context.run, "private": True, "features": features}
        if op == "train" and not self.context.privacy:  # the trainer may cache their features ahead
            arguments["test"] = arguments["data"] | dataset.files("test")
        if op == "scores" and not self.context.privacy:
            arguments["training"] = arguments["data"] | dataset.files("train")
        return self.trainer.ask(op, ends - time.monotonic(), weights, definition=self.definition, **arguments)

    @cached_property
    def _ends(self) -> float:
        """The request's deadline. Loading the framework does not count, or a slow board would never get past it."""
        self.trainer.wait_until_ready()
        return time.monotonic() + self.context.limit


@lru_cache(maxsize=1)
def _read_json(path: str) -> dict[str, Any]:
    return dict(json.loads(Path(path).read_bytes()))
