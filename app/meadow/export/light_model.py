"""Makes the light model of a run, which devices with no framework train, and keeps it in the run's folder."""

import hashlib
import json
from typing import NamedTuple

from meadow.export.exporter import Exporter
from meadow.files import file_digest, write_bytes
from meadow.runs.checkpoints import Checkpoint, load_checkpoint
from meadow.runs.definition import shared_definition
from meadow.runs.folder import RunFolder
from meadow.version import VERSION


class LightModel(NamedTuple):
    description: bytes  # JSON, as trainer/numpy/description.py explains
    front: bytes  # LiteRT or ONNX, or nothing for a model that is all head
    notes: list[str]  # for the user. Only the call that makes the model has any


def light_model(run: RunFolder, exporter: Exporter, checkpoint: Checkpoint | None = None) -> LightModel:
    """Return the light model, which serves for every round. Raise MeadowError, with the reason, if there is none.

    The first call converts the front and proves the model, with the weights of `checkpoint` or the initial ones.
    """
    # A run that is resumed may have another learning rate, another version of Meadow, or restored frozen weights.
    definition = shared_definition(run.settings(), exporter.schema())
    basis = json.dumps([VERSION, definition, file_digest(run.frozen)], sort_keys=True)
    folder, notes = run.path / "light", []
    description, front = folder / f"{hashlib.sha256(basis.encode()).hexdigest()[:16]}.json", folder / "front"
    if not (description.exists() and front.exists()):
        made = exporter.for_light_devices(checkpoint or load_checkpoint(run.initial))
        folder.mkdir(exist_ok=True)
        for outdated in folder.glob("*.json"):
            outdated.unlink()
        write_bytes(front, made.blobs["front"])
        write_bytes(description, made.blobs["description"])
        notes = made.header.get("notes", [])
    return LightModel(description.read_bytes(), front.read_bytes(), notes)
