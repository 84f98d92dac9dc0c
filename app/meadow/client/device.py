"""What a device does with a request: describe its data, or evaluate and train on it."""

import json
import os
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from meadow.client.inputs import Inputs
from meadow.data.dataset import Dataset
from meadow.data.description import describe
from meadow.data.prepare import prepare
from meadow.errors import MeadowError
from meadow.trainer.wire import Packet
from meadow.trainer_process import Trainer
from meadow.version import VERSION


def with_default_gpu(options: dict[str, Any]) -> dict[str, Any]:
    """Where the settings are silent, the container decides: on a Jetson's GPU image, the CPU will not do."""
    return options | {"gpu": options["gpu"] or os.environ.get("MEADOW_GPU", "auto")}


class Device:
    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._inputs = Inputs(cache / "inputs")
        self._trainer: Trainer | None = None
        self._trainer_is_for: object = None
        self._code: Path | None = None
        self._dataset: tuple[object, Dataset] | None = None

    def answer(self, request: Packet, data: Path) -> Packet:
        """A failure comes back under `error`, beside whatever was finished before it."""
        header, reply = request.header, Packet({}, {})
        try:
            self._inputs.store({name: blob for name, blob in request.blobs.items() if name in header["inputs"]})
            if not all(self._inputs.path(digest).exists() for digest in header["inputs"].values()):
                return Packet({"missing_inputs": True}, {})
            trainer = self._trainer_for(header)
            dataset = self._dataset_for(header, data, trainer)
            if "describe" in header:
                reply.header["describe"] = describe(dataset, **header["describe"]).model_dump()
                reply.header["versions"] = {"meadow": VERSION, "flwr": version("flwr")}
            else:
                self._work(request, trainer, dataset, reply)
        except MeadowError as error:
            reply.header["error"] = error.to_json()
        except OSError as error:
            reply.header["error"] = MeadowError.from_os_error(error).to_json()
        return reply

    def _work(self, request: Packet, trainer: Trainer, dataset: Dataset, reply: Packet) -> None:
        header = request.header
        definition = json.loads(self._inputs.path(header["inputs"]["model"]).read_bytes()) | {
            "xla": header["gpu"]["xla"],
            "code": self._code and str(self._code),
            "frozen": str(self._inputs.path(header["inputs"]["frozen"])),
        }
        trainer.wait_until_ready()  # apart from the limit, or a slow board would be cut off cold every round
        ends = time.monotonic() + header["limit"]
        for op, part in (("evaluate", "test"), ("train", "train")):
            if op in header:
                result = trainer.ask(
                    op,
                    ends - time.monotonic(),
                    request.blobs["weights"],
                    definition=definition,
                    data=dataset.files(part),
                    **header[op],
                )
                reply.header[op] = result.header
                reply.blobs.update(result.blobs)

    def _trainer_for(self, header: dict[str, Any]) -> Trainer:
        # GPU set-up and imported modules cannot be undone, so other ones need another process.
        code = header["inputs"].get("code")
        wanted = (header["gpu"], code, code and header["run"])
        if self._trainer is None or wanted != self._trainer_is_for:
            if self._trainer:
                self._trainer.close()
            self._code = self._inputs.unpacked(code) if code else None
            self._trainer, self._trainer_is_for = Trainer(with_default_gpu(header["gpu"])), wanted
        self._trainer.start()
        return self._trainer

    def _dataset_for(self, header: dict[str, Any], path: Path, trainer: Trainer) -> Dataset:
        """The files are looked at when the server asks for a description, and then stay as they were."""
        wanted = (header["run"], path)
        if self._dataset is None or self._dataset[0] != wanted or "describe" in header:
            options, loader = header["data"], None
            if options["load_data_in"] and self._code:
                loader = trainer.loader(self._code / options["load_data_in"], options["seed"], header["run"])
            self._dataset = wanted, prepare(path, self._cache / "data", options["holdout"], options["seed"], loader)
        return self._dataset[1]
