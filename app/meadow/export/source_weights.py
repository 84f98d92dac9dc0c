"""The weights that an export is made from, with what a worker needs to build their model."""

import json
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meadow.data.schema import Schema
from meadow.errors import InputError, MeadowError
from meadow.export.checkpoint_choice import final_checkpoint, needs_saved_model
from meadow.export.runtimes import MANIFEST
from meadow.files import is_whole_zip
from meadow.frameworks import PYTORCH
from meadow.runs.definition import model_file, shared_definition
from meadow.runs.folder import RunFolder
from meadow.runs.integrity import require_definition

MODELS = "Name a run, its model.keras or model.pt, or a folder that fleet export wrote."
WEIGHTS_ONLY = (".pt", ".pth")


@dataclass(frozen=True)
class Source:
    round: int | None
    schema: Schema
    definition: dict[str, Any]
    weights: bytes | None  # None where the definition names the run's model.keras or model.pt


def saved_model_source(run: RunFolder, round: str | int) -> Source | None:
    """Return the run's saved model as the source, if it is of that round and the checkpoint or definition is lost."""
    record, settings = run.read(), run.settings()
    if str(round) not in ("final", str(record["model_round"])):
        return None
    newest = final_checkpoint(run)
    is_current = newest is None or newest.round <= (record["model_round"] or 0)
    if not (needs_saved_model(run) or (is_current and not _has_definition(run) and is_whole_zip(run.model))):
        return None
    file = model_file(run, settings)
    code = str(run.code) if file and _has_definition(run, code_only=True) else None  # for layers of the user's own
    schema = _schema_beside(run, bool(file and not code)) if run.framework == PYTORCH else embedded_schema(run.model)
    definition = shared_definition(settings, schema) | {"code": code, "saved": str(run.model), "xla": False}
    return Source(record["model_round"], schema, definition, None)


def embedded_schema(model: Path) -> Schema:
    if model.suffix in WEIGHTS_ONLY:
        raise lone_weights(model)
    with suppress(zipfile.BadZipFile, KeyError, ValueError), zipfile.ZipFile(model) as archive:
        return Schema(**json.loads(archive.read("schema.json")))
    raise InputError(f"{model} has no {MANIFEST} beside it and no schema inside it", MODELS)


def lone_weights(model: Path, lacking: str = "the rest of its run") -> InputError:
    """Return the error for a model.pt whose model cannot be built."""
    problem = f"{model} holds only weights, and Meadow needs {lacking} to build the model"
    return InputError(problem, "Name a whole copy of the run's folder, or a folder that fleet export wrote.")


def _schema_beside(run: RunFolder, lacks_code: bool) -> Schema:
    """Return the schema of a model.pt. Raise InputError unless the run still has all that builds the model."""
    if (schema := run.frozen_schema()) is None or lacks_code:
        raise lone_weights(run.model, "the run's unchanged code in inputs/" if lacks_code else "the run's schema.json")
    return schema


def _has_definition(run: RunFolder, code_only: bool = False) -> bool:
    try:
        require_definition(run, code_only)
    except MeadowError:
        return False
    return True
