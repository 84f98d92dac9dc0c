"""A model to score: one round of a run, with all that builds it and reads its data."""

from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from meadow import formats
from meadow.data.options import Reading
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.export.checkpoint_choice import needs_saved_model
from meadow.export.device_choice import chose_personal, hides_choice, own_thresholds
from meadow.files import is_whole_zip
from meadow.frameworks import require_installed
from meadow.process.trainer import CPU_ONLY, PREPARE_LIMIT, Trainer
from meadow.protocol.requests import DataOptions
from meadow.rounds.round_task import value_in_round
from meadow.runs.checkpoints import Checkpoints, Manifest, load_checkpoint
from meadow.runs.definition import model_file, server_definition
from meadow.runs.folder import RunFolder
from meadow.runs.integrity import require_definition
from meadow.runs.origin import reading_of
from meadow.trainer.npz import pack_arrays

FULL_BATCH = 32  # examples at a time, under `batch_size: full`


@dataclass(frozen=True)
class Weights:
    flat: bytes
    frozen: bytes
    manifest: Manifest


class StoredModel:
    def __init__(self, run: RunFolder, round: int) -> None:
        """Raise MeadowError if the folder lacks the model."""
        if not run.record.exists():
            raise InputError(f"there is no model in {run.path}", "Name a run that has trained a round.")
        self.run, self.round, self.record, self.settings = run, round, run.read(), run.settings()
        self.id, self.framework = self.record["id"], self.settings.framework
        if (schema := run.frozen_schema()) is None:
            raise InputError(f"the run {self.id} has no model", "Name a run that has trained a round.")
        require_definition(run, code_only=True)
        self.schema: Schema = schema
        self.reading: Reading = schema.reading_again(reading_of(run))
        self.code_file = model_file(run, self.settings)

    def __str__(self) -> str:
        return f"round {self.round} of {self.record.get('name') or self.id}"

    @cached_property
    def weights(self) -> Weights:
        if self.round == self.record["model_round"] and needs_saved_model(self.run):
            require_installed(self.framework, f"reading {self}")
            with closing(Trainer(CPU_ONLY, framework=self.framework)) as trainer:
                definition = server_definition(trainer, self.run, self.settings, self.schema)
                read = trainer.ask(
                    "initialise", PREPARE_LIMIT, definition=definition, seed=0, start=str(self.run.model)
                )
            return Weights(read.blobs["weights"], read.blobs["frozen"], read.header["manifest"])
        if not (path := Checkpoints(self.run.checkpoints).path(self.round)).exists():
            raise InputError(f"the run {self.id} has no checkpoint of round {self.round}", "Name a round that is kept.")
        checkpoint = load_checkpoint(path)
        if checkpoint.has_frozen and not is_whole_zip(self.run.frozen):
            raise InputError(f"{self.run.frozen} is missing or damaged", "Restore it from a copy.")
        frozen = self.run.frozen.read_bytes() if checkpoint.has_frozen else pack_arrays([])
        return Weights(checkpoint.weights.tobytes(), frozen, checkpoint.manifest)

    def data_options(self, has_load_data: bool) -> DataOptions:
        return DataOptions(
            load_data_in=self.code_file.name if self.code_file and has_load_data else None,
            limit=self.settings.prepare_limit,
            target=self.settings.target,
            reading=self.reading.model_dump(mode="json"),
        )

    def batch_size(self, device: str) -> int:
        own = self.record["overrides"].get(device)
        size = value_in_round((self.settings.overridden(own) if own else self.settings).batch_size, max(self.round, 1))
        return size if isinstance(size, int) else FULL_BATCH

    def has_personal(self, device: str) -> bool:
        """Whether the device serves weights of its own for this model."""
        is_final = self.round == self.record["model_round"]
        return is_final and "local" not in self.record and chose_personal(self.record, device)

    @property
    def is_private(self) -> bool:
        """Whether no comparison with this model may involve personal weights."""
        personal = self.record.get("personal", ())
        return bool(self.settings.privacy) or any(hides_choice(self.record, name) for name in personal)

    def threshold(self, device: str | None) -> float | None:
        """Return the anomaly threshold of a device, or with None the fleet's. Only the final model has one."""
        if self.round != self.record["model_round"] or "anomalies" not in self.record:
            return None
        own = {} if "local" in self.record else own_thresholds(self.record)
        return float(own.get(device or "", self.record["anomalies"]["threshold"]))

    def may_have_trained_on(self, device: str) -> bool:
        return self._holdings is None or self._holdings.get(device, {}).get("train", 0) > 0

    def metric_names(self) -> list[str]:
        """Return the names of the metrics that the run has reported."""
        last = self.record["metrics"] or next((each["metrics"] for each in self.run.read_rounds()[-1:]), {})
        return [*last, *(self.settings.metrics or ())]

    @cached_property
    def _holdings(self) -> dict[str, Any] | None:
        try:
            return dict(formats.read_versioned(self.run.devices, formats.RUN)["devices"])
        except (FileNotFoundError, InputError):
            return None
