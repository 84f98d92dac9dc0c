"""What a device does with a request: describe its data, or evaluate and train on it."""

import json
import os
import time
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from meadow.client.held_weights import HeldWeights, MissingWeights
from meadow.client.input_cache import InputCache
from meadow.data.dataset import Dataset
from meadow.data.description import describe
from meadow.data.options import Reading
from meadow.data.preparation import Preparation
from meadow.data.prepare import prepare
from meadow.data.readers.images import ShapeNeeded
from meadow.data.schema import Schema
from meadow.errors import InputError, MeadowError
from meadow.process.trainer import Trainer
from meadow.protocol.records import versions
from meadow.trainer.wire import Packet

PARTS = {"evaluate": "test", "train": "train"}


def with_default_gpu(options: dict[str, Any]) -> dict[str, Any]:
    """Where the settings are silent, the container decides: on a Jetson's GPU image, the CPU will not do."""
    return options | {"gpu": options["gpu"] or os.environ.get("MEADOW_GPU", "auto")}


class Device:
    def __init__(self, cache: Path, stays_up: bool = False) -> None:
        """Only a process that `stays_up` between requests can go on preparing data, and hold on to weights."""
        self._cache = cache
        self._stays_up = stays_up
        self._inputs = InputCache(cache / "inputs")
        self._trainer: Trainer | None = None
        self._trainer_is_for: object = None
        self._code: Path | None = None
        self._run: object = None
        self._datasets: dict[Path, Dataset] = {}
        self._preparation: Preparation | None = None
        self._held: tuple[str, HeldWeights] | None = None  # with the kind of compression

    def answer(self, request: Packet, data: Path) -> Packet:
        """A failure comes back under `error`, beside whatever was finished before it."""
        header, reply = request.header, Packet({}, {})
        try:
            sent = [blob for name, blob in request.blobs.items() if name in header["inputs"]]
            self._inputs.store(sent, in_use=header["inputs"].values())
            if not all(self._inputs.path(digest).exists() for digest in header["inputs"].values()):
                return Packet({"missing_inputs": True}, {})
            trainer = self._trainer_for(header)
            if header["run"] != self._run:
                self._run, self._datasets, self._held = header["run"], {}, None
            if "describe" in header:
                reply.header.update(self._describe(header, data, trainer))
            elif "compression" in header:
                self._work_compressed(request, trainer, data, reply)
            else:
                self._work(request, trainer, data, reply)
        except MissingWeights:
            return Packet({"missing_weights": True}, {})
        except MeadowError as error:
            if error.code == "slow_data":  # a load_data that was left behind may still be using the trainer
                self.close()
            reply.header["error"] = error.without_content().to_json()
        except OSError as error:
            reply.header["error"] = MeadowError.from_os_error(error).to_json()
        return reply

    def close(self) -> None:
        if self._trainer:
            self._trainer.close()
        if self._preparation:
            self._preparation.cancel()
        self._trainer = self._preparation = self._held = None

    def _describe(self, header: dict[str, Any], path: Path, trainer: Trainer) -> dict[str, Any]:
        """The files are looked at now, and then stay as they were for the run."""
        preparation = self._prepare(header, path, trainer)
        if not preparation.wait(header["describe"]["wait"] if self._stays_up else None):
            return {"pending": {"done": preparation.done}}
        self._preparation = None
        try:
            self._datasets[path] = preparation.result.result()
        except ShapeNeeded as needed:
            return {"pending": {"image_shapes": needed.stored}}
        return {
            "describe": describe(self._datasets[path], header["data"]["target"]).model_dump(),
            "versions": versions(),
        }

    def _work_compressed(self, request: Packet, trainer: Trainer, path: Path, reply: Packet) -> None:
        terms = request.header["compression"]
        if not (self._stays_up and self._held and self._held[0] == terms["kind"]):
            self._held = terms["kind"], HeldWeights(terms["kind"], self._definition(request.header)["manifest"])
        held = self._held[1]
        weights = held.receive(request)
        if self._stays_up:
            reply.header["holds"] = terms["digest"]
        self._work(Packet(request.header, {"weights": weights}), trainer, path, reply)
        if "weights" in reply.blobs:
            reply.blobs["packed"] = held.pack(reply.blobs.pop("weights"))

    def _work(self, request: Packet, trainer: Trainer, path: Path, reply: Packet) -> None:
        header, weights = request.header, request.blobs["weights"]
        definition, dataset = self._definition(header), self._dataset(header, path, trainer)
        trainer.wait_until_ready()  # apart from the limit, or a slow board would be cut off cold every round
        ends = time.monotonic() + header["limit"]

        def ask(op: str, weights: bytes, arguments: dict[str, Any]) -> Packet:
            if op in PARTS:
                arguments = arguments | {"data": dataset.files(PARTS[op]) | {"run": header["run"], "private": True}}
            return trainer.ask(op, ends - time.monotonic(), weights, definition=definition, **arguments)

        for op in ("fingerprint", "evaluate", "train"):
            if op in header:
                reply.header[op], blobs = ask(op, weights, _less_time_spent(header[op], reply.header))
                reply.blobs.update(blobs)
        if "alone" in header:
            weights = request.blobs["initial"]
            steps = 0
            for arguments in header["alone"]:
                trained = ask("train", weights, arguments | {"steps_before": steps})
                weights, steps = trained.blobs["weights"], steps + trained.header.get("steps", 0)
            reply.header["alone"] = ask("evaluate", weights, header["evaluate"]).header

    def _definition(self, header: dict[str, Any]) -> dict[str, Any]:
        files = {name: str(self._inputs.path(digest)) for name, digest in header["inputs"].items()}
        return _read_json(files["model"]) | {
            "xla": header["gpu"]["xla"],
            "code": self._code and str(self._code),
            "frozen": files["frozen"],
            "blueprint": files.get("blueprint"),
        }

    def _dataset(self, header: dict[str, Any], path: Path, trainer: Trainer) -> Dataset:
        if path not in self._datasets:
            self._datasets[path] = self._read_again(header, path, trainer, Schema(**self._definition(header)["schema"]))
        return self._datasets[path]

    def _read_again(self, header: dict[str, Any], path: Path, trainer: Trainer, schema: Schema) -> Dataset:
        """After a restart. The files may have changed since they were described."""
        preparation = self._prepare(header, path, trainer)
        self._preparation = None
        dataset = preparation.dataset()
        if misfit := schema.misfit(describe(dataset, header["data"]["target"])):
            raise InputError(f"its data has changed, and {misfit}", "Start a new run, with --from to keep the weights.")
        return dataset

    def _prepare(self, header: dict[str, Any], path: Path, trainer: Trainer) -> Preparation:
        options, loader = header["data"], None
        purpose = (header["run"], path, options)
        if self._preparation and self._preparation.purpose == purpose:
            return self._preparation
        if self._preparation:
            self._preparation.cancel()
        reading = Reading(**options["reading"])
        if options["load_data_in"] and self._code:
            file = self._code / options["load_data_in"]
            loader = trainer.loader(file, reading.seed, header["run"], options["limit"], private=True)
        sides = self._cache / "splits" / reading.split.file_name() if reading.split else None
        work = partial(prepare, path, self._cache / "data", reading, loader, sides=sides)
        self._preparation = Preparation(purpose, work, options["limit"])
        return self._preparation

    def _trainer_for(self, header: dict[str, Any]) -> Trainer:
        # GPU set-up and imported modules cannot be undone, so other ones need another process.
        code = header["inputs"].get("code")
        wanted = (header["gpu"], code, code and header["run"])
        if self._trainer is None or wanted != self._trainer_is_for:
            self.close()
            self._code = self._inputs.unpacked(code) if code else None
            self._trainer, self._trainer_is_for = Trainer(with_default_gpu(header["gpu"])), wanted
        if self._preparation is None:  # or it may be using the trainer
            self._trainer.start()
        return self._trainer


def _less_time_spent(arguments: dict[str, Any], done: dict[str, Any]) -> dict[str, Any]:
    """Evaluation comes out of the round's time budget, but leaves half of it."""
    if "time_budget" not in arguments or "evaluate" not in done:
        return arguments
    budget = arguments["time_budget"]
    return arguments | {"time_budget": max(budget - done["evaluate"]["seconds"], budget / 2)}


@lru_cache(maxsize=1)
def _read_json(path: str) -> dict[str, Any]:
    return dict(json.loads(Path(path).read_bytes()))
