"""With signed jobs, checks a run from the server before this machine runs or converts anything of it."""

import json
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from fleet.config.operators import operator_keys
from fleet.deploy.fleet_id import pinned_fleet
from fleet.hosts.pool import HostPool
from meadow.delivery.messages import FolderName
from meadow.delivery.sources import WEIGHTS, job_of_run, read_sources, require_signed_sources, write_inputs
from meadow.errors import InputError, MeadowError
from meadow.export.checkpoint_choice import choose_checkpoint
from meadow.files import write_json
from meadow.pins import Pins
from meadow.runs.checkpoints import Checkpoint, Checkpoints
from meadow.runs.folder import RunFolder
from meadow.signing.job import NOT_THE_OPERATORS, Job

FROM_ITS_WEIGHTS = (
    "Only a run that fleet train has signed can be published. fleet train --from keeps a model's weights."
)


def operators_pins(pool: HostPool) -> Pins:
    """Return what this machine checks a signature against: the config's operators, and the devices' fleet."""
    return Pins(signed_jobs=True, operators=operator_keys(pool.fleet), fleet=pinned_fleet(pool))


def require_signed_run(run: RunFolder, pins: Pins, round: str | int = "final") -> tuple[Job, dict[str, bytes]]:
    """Return the run's job and its model's sources. Raise MeadowError unless an operator has signed them."""
    record = run.read()
    if record.get("local"):  # a server could say so of any run, and this folder does not show who wrote it
        problem = f"the run {record['id']} was not signed for this fleet, which takes only signed jobs"
        raise MeadowError(problem, FROM_ITS_WEIGHTS, "unsigned")
    try:
        run_id = TypeAdapter(FolderName).validate_python(record["id"])
    except ValidationError:
        raise MeadowError(f"{record['id']!r:.80} is not a run's id", NOT_THE_OPERATORS, "other_run") from None
    job = job_of_run(record.get("signature"), pins, run_id)
    sources = read_sources(run, round, job.training)
    require_signed_sources(job, sources)
    return job, sources


def checked_copy(run: RunFolder, pins: Pins, round: str | int, folder: Path) -> RunFolder:
    """Return a new run's folder that has only what was signed, and data. A saved model or a stray module stays out."""
    job, sources = require_signed_run(run, pins, round)
    copy, record, definition = RunFolder(folder), run.read(), json.loads(sources["model"])
    write_inputs(sources, copy.inputs)
    write_json(copy.schema, definition["schema"])
    copy.checkpoints.mkdir()
    number, weights = choose_checkpoint(run, round).round, np.frombuffer(sources[WEIGHTS], "<f4")
    Checkpoint(number, weights, definition["manifest"], {}).save(Checkpoints(copy.checkpoints).path(number))
    settings = job.training.model_dump(mode="json")
    write_json(copy.record, {**record, "settings": settings, "server_data": None, "input_digests": {}})
    return copy


def check_quantize(quantize: str | None) -> None:
    if quantize == "int8":
        problem = "int8 is calibrated on the server's data, and with signed_jobs the server converts no model"
        raise InputError(problem, "Use --quantize float16, or none.")
