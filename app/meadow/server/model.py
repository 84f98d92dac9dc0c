"""The server's own trainer: makes the initial weights, evaluates on the server's data, and saves the model."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from meadow.data.dataset import Dataset
from meadow.data.description import Description, describe
from meadow.data.prepare import prepare
from meadow.data.schema import Schema
from meadow.errors import InputError, MeadowError
from meadow.files import replacing, write_bytes
from meadow.server.checkpoints import Checkpoint, load_checkpoint
from meadow.server.definition import initialise, model_file, server_definition, shared_definition
from meadow.server.link import Failure
from meadow.server.replies import read_evaluation
from meadow.server.run_folder import RunFolder
from meadow.server.run_inputs import RunInputs
from meadow.settings import Training, value_in_round
from meadow.trainer.wire import Packet
from meadow.trainer_process import PREPARE_LIMIT, Trainer
from meadow.user_code import read_user_code


class ServerModel:
    def __init__(self, run: RunFolder, settings: Training, inputs: RunInputs, cache: Path) -> None:
        self._run = run
        self._settings = settings
        self._inputs = inputs
        self._cache = cache
        self._file = model_file(run, settings)
        self._dataset: Dataset | None = None
        self._definition: dict[str, Any] = {}
        # `required` is about the devices: a server needs no GPU.
        self._trainer = Trainer(settings.gpu_options | {"gpu": "off" if settings.gpu == "off" else "auto"})
        self._trainer.start()
        self.load_data_in: str | None = None
        if self._file:
            code = read_user_code(self._file)
            inputs.add("code", code.zipped())
            self.load_data_in = self._file.name if code.loads_data else None

    def close(self) -> None:
        self._trainer.close()

    def describe_own_data(self) -> Description | None:
        """Its test part is used, or all of it where it has none."""
        record = self._run.read()
        if record["server_data"] is None:
            return None
        seed, loader = self._settings.seed, None
        if self._file and self.load_data_in:
            loader = self._trainer.loader(self._file, seed, record["id"])
        self._dataset = prepare(Path(record["server_data"]), self._cache, 1, seed, loader)
        return describe(self._dataset, self._settings.target)

    def define(self, schema: Schema) -> None:
        """Makes the initial weights if the run has none yet, and gives the devices' inputs what they lack."""
        settings, run = self._settings, self._run
        if not run.initial.exists():
            self._initialise(schema)
        manifest = {"manifest": load_checkpoint(run.initial).manifest}
        self._definition = server_definition(run, settings, schema) | manifest
        self._inputs.add("model", json.dumps(shared_definition(settings, schema) | manifest).encode())
        self._inputs.add("frozen", run.frozen.read_bytes())

    def evaluate(self, checkpoint: Checkpoint) -> dict[str, float]:
        """Empty if the server has no data."""
        if self._dataset is None:
            return {}
        batch_size = value_in_round(self._settings.batch_size, checkpoint.round)
        reply = self._ask("evaluate", checkpoint, data=self._dataset.files("test"), batch_size=batch_size, steps=None)
        result = read_evaluation(Packet({"evaluate": reply.header}, {}))
        if isinstance(result, Failure):
            message = f"the model of round {checkpoint.round} fails on the server's data: {result.reason}"
            raise MeadowError(message, result.hint, "diverged")
        return result.figures.metrics

    def save(self, checkpoint: Checkpoint) -> None:
        with replacing(self._run.model) as draft:
            self._ask("save", checkpoint, path=str(draft))

    def _initialise(self, schema: Schema) -> None:
        reply = initialise(self._trainer, self._run, self._settings, schema)
        weights = np.frombuffer(reply.blobs["weights"], "<f4")
        if not np.isfinite(weights).all():
            raise InputError("the initial weights hold NaN or infinity", "Check the model's initializers, or --from.")
        write_bytes(self._run.frozen, reply.blobs["frozen"])
        Checkpoint(0, weights, reply.header["manifest"], {}).save(self._run.initial)
        self._run.update(versions=self._run.read()["versions"] | {"tensorflow": reply.header["tensorflow"]})

    def _ask(self, op: str, checkpoint: Checkpoint, **arguments: Any) -> Packet:
        weights = checkpoint.weights.tobytes()
        return self._trainer.ask(op, PREPARE_LIMIT, weights, definition=self._definition, **arguments)
