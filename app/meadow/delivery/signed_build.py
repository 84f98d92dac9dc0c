"""The node's side of a delivery with signed jobs: it builds the model from signed code, and writes its own manifest."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from meadow import formats
from meadow.data.schema import Schema
from meadow.delivery.fallback import FORMATS_OF
from meadow.delivery.messages import FolderName, Install
from meadow.delivery.sources import WEIGHTS, job_of_run, require_signed_sources, write_inputs
from meadow.errors import MeadowError
from meadow.export.manifest import describe_schema, input_facts, reading_facts
from meadow.export.personal_weights import CODE, read_personal_weights
from meadow.frameworks import as_argument
from meadow.pins import Pins
from meadow.protocol.requests import Part
from meadow.roles import WITHOUT_FRAMEWORK
from meadow.signing.job import NOT_THE_OPERATORS, Job, changed
from meadow.trainer.errors import Refusal

CANNOT_BUILD = "cannot_build"
OVER_SSH = "fleet publish gives it a model that your own machine has built from the signed code."


class Facts(Part):
    """All that the server says of a model besides its sources. Each goes into meadow.json, so none is free text."""

    run: Annotated[FolderName, Field(max_length=200)]
    round: Annotated[int, Field(strict=True, ge=0, lt=2**31)]
    model_format: Literal["litert", "savedmodel", "onnx"]
    quantize: Literal["float16", "int8"] | None = None
    threshold: Annotated[float, Field(strict=True, allow_inf_nan=False)] | None = None
    device: FolderName | None = None
    personal: None = None  # `Install.personal_of` asks for that


def checked_job(install: Install, blobs: Mapping[str, bytes], pins: Pins, role: str) -> Job:
    """Return the model's job. Raise MeadowError unless the device may build that model, and can."""
    if blobs.keys() & {"archive", "manifest"}:
        problem = "it takes only signed jobs, and the server sent a model that it had converted itself"
        raise MeadowError(problem, NOT_THE_OPERATORS, "server_graph")
    facts = Facts.model_validate(install.facts)
    job = job_of_run(install.signature, pins, facts.run)
    require_signed_sources(job, blobs)
    for name in {facts.device, install.personal_of} - {None, pins.device}:
        raise changed("device", name, pins.device)
    if facts.model_format not in (known := FORMATS_OF[job.training.framework]):
        raise changed("model_format", facts.model_format, known)
    if (facts.threshold is not None) != (job.training.target == "anomalies"):
        raise changed("threshold", facts.threshold, f"target: {job.training.target}")
    if role in WITHOUT_FRAMEWORK:
        problem = "it takes no graph from the server, and has no framework with which to build the model"
        raise MeadowError(problem, OVER_SSH, CANNOT_BUILD)
    if facts.quantize == "int8":
        problem = "it takes no graph from the server, and cannot build an int8 model, which needs calibrating"
        raise MeadowError(problem, "Publish with --quantize float16, or none.", CANNOT_BUILD)
    return job


def write_sources(folder: Path, job: Job, install: Install, blobs: Mapping[str, bytes], runs: Path) -> None:
    """Fill a new folder with what export/from_sources.py reads."""
    facts, definition = Facts.model_validate(install.facts), json.loads(blobs["model"])
    schema, settings = Schema.model_validate(definition["schema"]), job.training
    manifest: dict[str, Any] = {"format": formats.EXPORT, "quantize": None} | facts.model_dump(exclude_none=True)
    manifest |= {"reading": reading_facts(settings, schema), **as_argument(settings.framework)}
    if install.personal_of:
        weights = _personal_weights(runs / facts.run / install.personal_of / "personal.npz", facts.round)
        digest = hashlib.sha256(weights).hexdigest()
        manifest |= {"device": install.personal_of, "personal": True, "weights_sha256": digest}
    else:
        weights = blobs[WEIGHTS]
    write_inputs(blobs, folder)
    (folder / "definition.json").write_bytes(blobs["model"])
    (folder / WEIGHTS).write_bytes(weights)
    manifest |= describe_schema(definition["schema"], facts.model_format)
    (folder / "template.json").write_text(json.dumps({"manifest": manifest, "inputs": input_facts(schema)}), "utf-8")


def _personal_weights(path: Path, round: int) -> bytes:
    try:
        return read_personal_weights(path, round)
    except Refusal as refusal:
        raise MeadowError(str(refusal), refusal.hint, CODE) from None
