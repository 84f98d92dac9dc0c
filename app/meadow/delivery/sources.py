"""What builds a run's model: code, definition and weights. With signed jobs these travel in place of an export."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

from meadow.errors import InputError, MeadowError
from meadow.export.checkpoint_choice import choose_checkpoint
from meadow.pins import Pins
from meadow.runs.definition import model_file, saved_model, shared_definition
from meadow.runs.folder import RunFolder
from meadow.runs.signed_model import require_signed_model
from meadow.settings import Training
from meadow.signing.job import NOT_THE_OPERATORS, Job, Signature, verified_job
from meadow.user_code import read_user_code

WEIGHTS = "weights"  # the other sources are named as a request's inputs are


def read_sources(run: RunFolder, round: str | int, settings: Training) -> dict[str, bytes]:
    """Return the sources by name. Nothing in the run's folder is run."""
    checkpoint, schema = choose_checkpoint(run, round), run.frozen_schema()
    if schema is None or not run.frozen.exists():
        raise InputError(f"{run.path} lacks schema.json or inputs/", "Use a whole copy of the run's folder.")
    definition = shared_definition(settings, schema) | {"manifest": checkpoint.manifest}
    sources = {"model": json.dumps(definition).encode(), "frozen": run.frozen.read_bytes()}
    if file := model_file(run, settings):
        sources["code"] = read_user_code(file).zipped()
    if saved_model(run, settings):
        sources["blueprint"] = run.blueprint.read_bytes()
    return sources | {WEIGHTS: checkpoint.weights.tobytes()}


def job_of_run(signature: Signature | None, pins: Pins, run: str) -> Job:
    """Return the job. Raise MeadowError unless an operator has signed it for this fleet and this run."""
    job = verified_job(signature, pins, f"the run {run}")
    if not job.covers(run):
        raise MeadowError(f"the signature of {run} is that of the run {job.run}", NOT_THE_OPERATORS, "other_run")
    return job


def require_signed_sources(job: Job, sources: Mapping[str, bytes]) -> None:
    digests = {name: hashlib.sha256(blob).hexdigest() for name, blob in sources.items() if name != WEIGHTS}
    try:
        definition = json.loads(sources["model"])
    except (KeyError, ValueError, RecursionError):
        definition = None
    require_signed_model(job, digests, definition)


def write_inputs(sources: Mapping[str, bytes], folder: Path) -> None:
    """Write checked sources into a new folder, as a run's `inputs/` and a device's store hold them."""
    folder.mkdir(parents=True)
    (folder / "frozen.npz").write_bytes(sources["frozen"])
    if "blueprint" in sources:
        (folder / "blueprint.json").write_bytes(sources["blueprint"])
    if "code" in sources:
        with zipfile.ZipFile(io.BytesIO(sources["code"])) as code:
            code.extractall(folder / "code")
