"""The server's exports of its stored models. Each is made once and kept beside its model, so a catch-up is cheap."""

import hashlib
import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from meadow.delivery.archive import Package, pack, read_package
from meadow.delivery.choice import ModelChoice, choose_model
from meadow.delivery.fallback import QUANTIZABLE
from meadow.errors import MeadowError
from meadow.export.exporter import Exporter
from meadow.export.false_alarms import quantization_notes
from meadow.files import write_json
from meadow.live.publications import Publication
from meadow.live.state import ModelId, ServerState
from meadow.runs.folder import RunFolder
from meadow.runs.record import RunRecord
from meadow.version import VERSION

NOT_EXPORTED = "not_exported"
LASTING = ("input", "parity", "diverged")  # another try would fail in the same way


class Exports:
    """Methods raise MeadowError. Its code is NOT_EXPORTED, or `server_disk` if no other format would do better."""

    def __init__(self, state: ServerState, say: Callable[[str], None]) -> None:
        self._state, self._say = state, say
        self._records: dict[ModelId, RunRecord] = {}
        self._made: dict[Path, Package | MeadowError] = {}
        self._warm: tuple[ModelId, Exporter] | None = None

    def close(self) -> None:
        if self._warm:
            self._warm[1].close()
        self._warm = None

    def choice_for(self, publication: Publication, device: str) -> ModelChoice:
        if publication.shared:
            return ModelChoice()
        return choose_model(self._record(publication.model), publication.round, device)

    def framework_of(self, publication: Publication) -> str:
        self._record(publication.model)  # says so if the stored model is lost
        return self._state.model(publication.model).framework

    def stored(self, publication: Publication) -> RunFolder:
        self._record(publication.model)
        return self._state.model(publication.model)

    def get(self, publication: Publication, form: str, device: str | None) -> Package:
        """Return the package with the threshold of `device`, or with None the one that the fleet shares."""
        model, quantize = publication.model, publication.quantize if form in QUANTIZABLE else None
        record = self._record(model)
        # A resumed run is stored again, perhaps with other thresholds.
        key = json.dumps([record["launched"], record["status"], VERSION, quantize, device])
        archive = self._state.model(model).exports / f"{form}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.tar"
        if archive not in self._made:
            try:
                self._made[archive] = read_package(archive) or self._export(model, archive, form, quantize, device)
            except (MeadowError, OSError) as caught:
                error = MeadowError.of(caught)
                code = "server_disk" if error.code == "disk" else NOT_EXPORTED
                problem = f"the server cannot export it as {form}: {error.message}"
                self._made[archive] = MeadowError(problem, error.hint, code)
        if isinstance(made := self._made[archive], MeadowError):
            raise made
        return made

    def _export(self, model: ModelId, archive: Path, form: str, quantize: str | None, device: str | None) -> Package:
        refusal, folder = archive.with_suffix(".refused.json"), archive.with_name(".unpacked")
        with suppress(FileNotFoundError, ValueError, TypeError):
            raise MeadowError(**json.loads(refusal.read_bytes()))
        archive.parent.mkdir(exist_ok=True)
        for leftover in filter(Path.is_dir, archive.parent.glob(".*")):  # of a crash
            shutil.rmtree(leftover, ignore_errors=True)
        self._say(f"Exporting {model} as {form}" + f", with the threshold of {device}" * bool(device))
        try:
            result = self._exporter(model).export(form, model.round, folder, quantize, device=device)
            for note in quantization_notes(result):
                self._say(note)
            return pack(folder, archive)
        except MeadowError as error:
            if error.code in LASTING and quantize != "int8":  # int8 needs the server's data, which may yet come
                write_json(refusal, error.to_json())
            raise
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _exporter(self, model: ModelId) -> Exporter:
        """Return the model's exporter. Each holds a framework in memory, so there is one at a time."""
        if not self._warm or self._warm[0] != model:
            self.close()
            self._warm = model, Exporter(self._state.model(model))
        return self._warm[1]

    def _record(self, model: ModelId) -> RunRecord:
        if model not in self._records:
            self._records[model] = _read_stored(self._state.model(model), model)
        return self._records[model]


def _read_stored(stored: RunFolder, model: ModelId) -> RunRecord:
    try:
        return stored.read()
    except (MeadowError, OSError):
        problem = f"the server's copy of {model} is missing or damaged"
        raise MeadowError(problem, "Publish that run again, or restore a backup.", NOT_EXPORTED) from None
