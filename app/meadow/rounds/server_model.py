"""The server's own trainer: makes the initial weights, evaluates on the server's data, and saves the model."""

import json
from collections.abc import Collection
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from meadow.data.dataset import Dataset
from meadow.data.decoding import OnProgress
from meadow.data.description import Description, describe
from meadow.data.options import Reading
from meadow.data.preparation import Preparation
from meadow.data.prepare import prepare_choosing_shape
from meadow.data.readers.pixels import TO_16_BIT, Shape
from meadow.data.schema import Schema
from meadow.errors import InputError, MeadowError
from meadow.export.exporter import Exporter
from meadow.files import is_whole_zip, replacing, write_bytes, write_json
from meadow.frameworks import FRAMEWORKS, require_installed
from meadow.process.trainer import PREPARE_LIMIT, Trainer
from meadow.protocol.closing_replies import Scores
from meadow.protocol.replies import Failure, Metrics, read_evaluation
from meadow.protocol.requests import FEATURES
from meadow.rounds.exchange import RunInputs
from meadow.rounds.metrics import States
from meadow.rounds.round_task import CHANCES, value_in_round
from meadow.runs.checkpoints import Checkpoint, as_bytes, load_checkpoint
from meadow.runs.definition import (
    choose_image_shape,
    initialise,
    model_file,
    saved_model,
    server_definition,
    shared_definition,
)
from meadow.runs.folder import RunFolder
from meadow.runs.history import Progress
from meadow.settings import AUTO, BUILT_IN_MODELS, Training
from meadow.trainer.wire import Packet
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
        self._exporter: Exporter | None = None
        self._is_known_unsaveable = False
        require_installed(settings.framework, "the server")
        # `required` is about the devices: a server needs no GPU.
        gpu = settings.gpu_options | {"gpu": "off" if settings.gpu == "off" else "auto"}
        self._trainer = Trainer(gpu, framework=settings.framework)
        self._trainer.start()
        self.load_data_in: str | None = None
        if self._file:
            code = read_user_code(self._file)
            inputs.add("code", code.zipped())
            self.load_data_in = self._file.name if code.loads_data else None

    def close(self) -> None:
        self._trainer.close()
        if self._exporter:
            self._exporter.close()

    def image_shape(self, stored: Collection[Shape]) -> Shape:
        return choose_image_shape(self._trainer, self._run, self._settings, stored)

    def describe_own_data(self, reading: Reading, on_progress: OnProgress) -> Description | None:
        """Prepare the server's data, if any. Its test part is used, or all of it where it has no such part."""
        record = self._run.read()
        if record["server_data"] is None:
            return None
        limit, loader = self._settings.prepare_limit, None
        if self._file and self.load_data_in:
            loader = self._trainer.loader(self._file, reading.seed, record["id"], limit)
        path, reading = Path(record["server_data"]), reading.changed(holdout=1)
        work = partial(prepare_choosing_shape, path, self._cache, reading, self.image_shape, loader)
        self._dataset = Preparation(None, work, limit).dataset(on_progress)
        return describe(self._dataset, self._settings.target)

    def define(self, schema: Schema) -> Schema:
        """Make the initial weights if the run has none yet, and add the model to the devices' inputs.

        Return the schema as it is once the model has shown which inputs it scales itself.
        """
        settings, run = self._settings, self._run
        if is_new := not run.initial.exists():
            schema = self._initialise(schema)
        manifest = {"manifest": load_checkpoint(run.initial).manifest}
        if not is_whole_zip(run.frozen):  # the file may be lost only if the model has no frozen weights
            with replacing(run.frozen) as draft:
                np.savez(draft)
        self._definition = server_definition(self._trainer, run, settings, schema) | manifest
        self._inputs.add("model", json.dumps(shared_definition(settings, schema) | manifest).encode())
        self._inputs.needs |= FEATURES & {self._definition["model"], "targets" * bool(schema.targets)}
        if settings.model == AUTO:
            self._record_choice(self._definition["model"], schema)
        self._inputs.add("frozen", run.frozen.read_bytes())
        if saved_model(run, settings):
            self._inputs.add("blueprint", run.blueprint.read_bytes())
        if is_new and settings.model not in BUILT_IN_MODELS:
            with TemporaryDirectory(prefix="meadow-save-") as scratch:
                self._try_saving(load_checkpoint(run.initial), Path(scratch, run.model.name))
        return schema

    def metric_results(self, checkpoint: Checkpoint, states: States) -> Metrics:
        reply = self._ask("metric_results", checkpoint, states=states).header
        return {**reply["metrics"], **reply["vectors"]}

    def trial(self) -> Packet | None:
        """For a saved model, return a request that fails unless a device's layers compute what ours do."""
        if not saved_model(self._run, self._settings):
            return None
        initial = load_checkpoint(self._run.initial)
        expected = self._ask("fingerprint", initial).header["layers"]
        return Packet({"fingerprint": {"expected": expected}}, {"weights": initial.weights.tobytes()})

    def evaluate(self, checkpoint: Checkpoint) -> Metrics:
        """Return the metrics on the server's data, or nothing if the server has no data."""
        if self._dataset is None:
            return {}
        batch_size = value_in_round(self._settings.batch_size, checkpoint.round)
        reply = self._ask("evaluate", checkpoint, data=self._dataset.files("test"), batch_size=batch_size, steps=None)
        result = read_evaluation(Packet({"evaluate": reply.header}, {}))
        if isinstance(result, Failure):
            message = f"the model of round {checkpoint.round} fails on the server's data: {result.reason}"
            raise MeadowError(message, result.hint, "diverged")
        return result.figures.all_metrics

    def anomaly_scores(self, checkpoint: Checkpoint) -> Scores | None:
        """Return histograms of the scores on the server's data, if it has any."""
        if self._dataset is None:
            return None
        batch_size = value_in_round(self._settings.batch_size, checkpoint.round)
        return Scores(**self._ask("scores", checkpoint, data=self._dataset.files("test"), batch_size=batch_size).header)

    def as_litert(self, checkpoint: Checkpoint) -> Packet:
        """Convert the model to LiteRT, or for PyTorch to ONNX. The header tells a device how to read the outputs."""
        self._exporter = self._exporter or Exporter(self._run)
        blobs = {FRAMEWORKS[self._settings.framework].device_format: self._exporter.for_evaluation(checkpoint)}
        return Packet(self._ask("output_kind", checkpoint).header, blobs)

    def save(self, checkpoint: Checkpoint, threshold: float | None = None) -> None:
        """Write the model's file. If a Keras model would not load as it was trained, write its weights alone."""
        run = self._run
        if threshold is not None:
            self._definition = self._definition | {"schema": self._definition["schema"] | {"threshold": threshold}}
        try:
            with replacing(run.model) as draft:
                self._ask("save", checkpoint, path=str(draft))
            run.weights.unlink(missing_ok=True)
        except MeadowError as error:
            self._note_unsaveable(error)
            with replacing(run.weights) as draft:
                self._ask("save", checkpoint, path=str(draft))
            run.model.unlink(missing_ok=True)  # left from before a resume, so out of date

    def _record_choice(self, name: str, schema: Schema) -> None:
        self._run.update(settings=self._run.read()["settings"] | {"model": name})
        better = "conv1d" if len(schema.input_shape) > 1 else "mlp"
        advice = f", which is made for images. For a table, try training.model: {better}"
        Progress(self._run).notice(f"The model is {name}" + advice * (name == "cnn" and bool(schema.columns)))

    def _try_saving(self, initial: Checkpoint, path: Path) -> None:
        try:
            self._ask("save", initial, path=str(path))
        except MeadowError as error:
            if error.code != "diverged":  # the probes may not suit an untrained model
                self._note_unsaveable(error)

    def _note_unsaveable(self, error: MeadowError) -> None:
        if error.code != "unsaveable":
            raise error
        if not self._is_known_unsaveable:
            self._is_known_unsaveable = True
            instead = f"The run ends with {self._run.weights.name} instead of model.keras, and fleet export works"
            Progress(self._run).notice(f"Warning: {error.message}. {instead}. {error.hint}")

    def _initialise(self, schema: Schema) -> Schema:
        reply = initialise(self._trainer, self._run, self._settings, schema)
        weights = np.frombuffer(reply.blobs["weights"], "<f4")
        if not np.isfinite(weights).all():
            raise InputError("the initial weights hold NaN or infinity", "Check the model's initializers, or --from.")
        for note in reply.header["notes"]:
            Progress(self._run).notice(note)
        schema = Schema(**schema.model_dump() | {"outputs": reply.header["outputs"]} | reply.header.get("schema", {}))
        if not self._run.earlier.exists():  # weights from an earlier run keep their scaling
            schema = schema.leaving_raw(reply.header["scaled_by_model"])
            schema.divide_by = TO_16_BIT if reply.header.get("expects_eight_bits") else schema.divide_by
        write_json(self._run.schema, schema.model_dump())
        write_bytes(self._run.frozen, reply.blobs["frozen"])
        Checkpoint(0, weights, reply.header["manifest"], {}).save(self._run.initial)
        framework = self._settings.framework
        self._run.update(versions=self._run.read()["versions"] | {framework: reply.header[framework]})
        return schema

    def _ask(self, op: str, checkpoint: Checkpoint, **arguments: Any) -> Packet:
        weights = as_bytes(checkpoint.weights)
        ask = partial(self._trainer.ask, op, PREPARE_LIMIT, weights, definition=self._definition, **arguments)
        for _ in range(CHANCES["trainer_died"] - 1):
            try:
                return ask()
            except MeadowError as error:
                if error.code != "trainer_died":
                    raise
        return ask()
