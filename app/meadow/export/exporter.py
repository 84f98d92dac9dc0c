"""Exports a run's model. The run's framework does the work in a child process, which stays warm."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from meadow import formats
from meadow.data.arrays import Array
from meadow.data.schema import Schema
from meadow.errors import InputError, MeadowError
from meadow.export.checkpoint_choice import choose_checkpoint
from meadow.export.device_choice import Choice, choose_for_device
from meadow.export.examples import real_examples
from meadow.export.false_alarms import quantization_notes, require_same_rate
from meadow.export.folder import default_folder, replacing_folder, require_replaceable
from meadow.export.manifest import reading_facts
from meadow.export.parity import TOLERANCES
from meadow.export.runtimes import compared_with
from meadow.export.source_weights import Source, saved_model_source
from meadow.export.targets import DEFAULT_FORMATS, check_target
from meadow.export.worker_process import Worker as Worker  # its released place
from meadow.frameworks import PYTORCH
from meadow.runs.checkpoints import Checkpoint
from meadow.runs.definition import server_definition
from meadow.runs.folder import RunFolder
from meadow.trainer.wire import Packet

SAMPLE_DATA = "sample"  # as training.data names it


class PastTolerance(MeadowError):
    """An export's outputs differ from its framework's by more than the tolerance."""

    def __init__(self, result: dict[str, Any], layers: bool) -> None:
        by = "values that are not numbers" if result["difference"] is None else f"{result['difference']:.3g}"
        what = f"the output {result['worst']!r}" if len(result.get("checked", ())) > 1 else "the model"
        problem = f"on {result['runtime']} {what} differs from {compared_with(result)} by {by}"
        problem += f", and {result['tolerance']:.3g} is allowed"
        if result["first_diverging"]:
            problem += f". The first layer to diverge is {result['first_diverging']!r}"
        other = "Replace that step of the model." if result.get("framework") else "Try another format or layer."
        fix = "Quantize less, or raise --tolerance." if result["quantize"] else other
        where = "" if layers or result["layers"] else " --layers shows where."
        super().__init__(problem, f"Nothing was written. {fix}{where}", "parity")
        self.result = result


class Exporter:
    """Exports one run's model, or predicts with it. Methods raise MeadowError, and are not thread-safe."""

    def __init__(self, run: RunFolder, log: Path | None = None, sample: Path | None = None) -> None:
        """Without `log`, the framework writes to standard error. `sample` is where Meadow's sample data is."""
        self._run = run
        self._sample = sample
        self._worker = Worker(log, run.framework)
        self.remarks = self._worker.remarks

    def close(self) -> None:
        self._worker.close()

    def litert(self, checkpoint: Checkpoint) -> bytes:
        """Return the float32 LiteRT model. It takes inputs as the trainer gives them, so it does not scale a table.

        Its outputs are the Keras model's own, in the order of the targets: an autoencoder gives its reconstruction.
        """
        reply = self._worker.request("litert", checkpoint.weights.tobytes(), definition=self._definition(checkpoint))
        return reply.blobs["model"]

    def for_evaluation(self, checkpoint: Checkpoint) -> bytes:
        """Return the model for a board that only evaluates: `litert`'s, or the same as ONNX in a PyTorch run."""
        if self._worker.framework != PYTORCH:
            return self.litert(checkpoint)
        reply = self._worker.request("onnx", checkpoint.weights.tobytes(), definition=self._definition(checkpoint))
        return reply.blobs["model"]

    def for_light_devices(self, checkpoint: Checkpoint) -> Packet:
        """Return the `description` and the `front` of a light model that has been proved against the framework."""
        return self._worker.request(
            "light_model", checkpoint.weights.tobytes(), definition=self._definition(checkpoint)
        )

    def predict(self, checkpoint: Checkpoint, arrays: list[Array]) -> Array:
        """Return the model's first output, for inputs as an export takes them."""
        return self.predict_outputs(checkpoint, arrays)[0]

    def predict_outputs(self, checkpoint: Checkpoint, arrays: list[Array], device: str | None = None) -> list[Array]:
        """Return every output that an export has. `device` selects its threshold or personal weights."""
        return self.predictor(checkpoint, choose_for_device(self._run, self.schema(), checkpoint.round, device))(arrays)

    def predictor(self, checkpoint: Checkpoint, choice: Choice) -> Callable[[list[Array]], list[Array]]:
        """Return a function that gives every output for a batch. The run's files are read once, and not for each."""
        weights, definition = choice.weights or checkpoint.weights.tobytes(), self._definition(checkpoint)
        predict = self._worker.predict_all
        return partial(predict, "predict", weights=weights, definition=definition, threshold=choice.threshold)

    def export(
        self,
        format: str | None = None,
        round: str | int = "final",
        out: Path | None = None,
        quantize: str | None = None,
        data: Path | None = None,
        layers: bool = False,
        tolerance: float | None = None,
        device: str | None = None,
    ) -> dict[str, Any]:
        """Write the export and return how it compares with the model. Past the tolerance, raise and keep nothing."""
        format = DEFAULT_FORMATS[self._worker.framework] if format is None else format
        check_target(format, quantize, self._worker.framework)
        if tolerance is not None and not 0 < tolerance < math.inf:
            raise InputError(f"{tolerance} cannot be a tolerance", "Give a number above 0, such as 0.001.")
        source = self._source(round)
        choice = choose_for_device(self._run, source.schema, source.round, device, is_saved=source.weights is None)
        try:
            number = None if round == "final" else source.round
            out = (out or default_folder(self._run, format, quantize, number, device)).resolve()
            require_replaceable(out)
            self._worker.start()
            with TemporaryDirectory(prefix="meadow-export-") as scratch:
                examples, notes = self._gather(source.schema, data, quantize == "int8", Path(scratch))
                with replacing_folder(out) as draft:
                    result = self._worker.request(
                        "export_saved" if source.weights is None else "export",
                        choice.weights or source.weights,
                        definition=source.definition,
                        about=self._about(format, quantize, source) | choice.facts(),
                        folder=str(draft),
                        examples=examples and str(Path(scratch, "examples.npz")),
                        tolerance=tolerance or TOLERANCES[quantize],
                        layers=layers,
                    ).header
                    notes = [*choice.notes, *notes, *result["notes"], *quantization_notes(result)]
                    result |= {"data": examples and str(examples), "notes": notes}
                    if result["difference"] is None or result["difference"] > result["tolerance"]:
                        raise PastTolerance(result, layers)
                    require_same_rate(result)
        except OSError as error:
            raise MeadowError.from_os_error(error) from None
        return result | {"folder": str(out)}

    def schema(self) -> Schema:
        if (schema := self._run.frozen_schema()) is None or not self._run.frozen.exists():
            raise InputError(f"{self._run.path} lacks schema.json or inputs/", "Use a whole copy of the run's folder.")
        return schema

    def _source(self, round: str | int) -> Source:
        if saved := saved_model_source(self._run, round):
            return saved
        checkpoint = choose_checkpoint(self._run, round)
        return Source(checkpoint.round, self.schema(), self._definition(checkpoint), checkpoint.weights.tobytes())

    def _definition(self, checkpoint: Checkpoint) -> dict[str, Any]:
        definition = server_definition(self._worker, self._run, self._run.settings(), self.schema())
        return definition | {"manifest": checkpoint.manifest, "xla": False}

    def _about(self, format: str, quantize: str | None, source: Source) -> dict[str, Any]:
        settings = self._run.settings()  # the defaults, for a model.keras whose run is lost
        return {
            "format": formats.EXPORT,
            "model_format": format,
            "quantize": quantize,
            "run": self._run.read()["id"],
            "round": source.round,
            "reading": reading_facts(settings, source.schema),
        } | ({"framework": PYTORCH} if self._worker.framework == PYTORCH else {})

    def _gather(self, schema: Schema, data: Path | None, needed: bool, scratch: Path) -> tuple[Path | None, list[str]]:
        """Write real examples to `scratch`, if there are any. Return the path that they came from, and any notes."""
        notes: list[str] = []
        for source in [data] if data else self._own_data():
            try:
                np.savez(scratch / "examples.npz", *real_examples(source, self._run, schema, self._worker, scratch))
                return source, notes
            except MeadowError as error:
                if data:
                    raise
                notes.append(f"The run's data was not used: {error.message}.")
        if needed:
            use = "checked" if schema.anomalies or self._worker.framework == PYTORCH else "calibrated"
            problem = f"int8 is {use} on real examples, and the run's data cannot be read on this machine"
            raise InputError(problem, " ".join([*notes, "Give --data a hundred or so typical examples."]))
        return None, notes

    def _own_data(self) -> list[Path]:
        record, trained_on = self._run.read(), self._run.settings().data
        paths: list[Path | str | None] = [record["server_data"]]
        if record.get("local"):
            paths.append(self._sample if trained_on == SAMPLE_DATA else trained_on)
        return [Path(path) for path in paths if path]
