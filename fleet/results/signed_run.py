"""With signed jobs, checks a run from the server before this machine runs or converts anything of it."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydantic import TypeAdapter, ValidationError

from fleet.config.load import load_config
from fleet.config.operators import operator_keys
from fleet.deploy.fleet_id import pinned_fleet
from fleet.hosts.pool import HostPool
from fleet.remote.live import is_made_here
from meadow.delivery.messages import FolderName
from meadow.delivery.sources import WEIGHTS, job_of_run, read_sources, require_signed_sources, write_inputs
from meadow.errors import InputError, MeadowError
from meadow.export.checkpoint_choice import choose_checkpoint
from meadow.files import write_json
from meadow.pins import Pins
from meadow.runs.checkpoints import Checkpoint, Checkpoints
from meadow.runs.folder import RunFolder
from meadow.signing.job import NOT_THE_OPERATORS, Job, unverified_job

FROM_ITS_WEIGHTS = (
    "Only a run that fleet train has signed can be published. fleet train --from keeps a model's weights."
)
UNCHECKED = "Its code would run on this machine. If you trust it, give --config a file without signed_jobs."


def operators_pins(pool: HostPool) -> Pins:
    """Return what this machine checks a signature against: the config's operators, and the devices' fleet."""
    return Pins(signed_jobs=True, operators=operator_keys(pool.fleet), fleet=pinned_fleet(pool))


def require_signed_run(run: RunFolder, pins: Pins, round: str | int = "final") -> tuple[Job, dict[str, bytes]]:
    """Return the run's job and its model's sources. Raise MeadowError unless an operator has signed them."""
    record = run.read()
    if record.get("local"):  # its key was made for that one launch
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
    for data in filter(Path.is_file, (run.earlier, run.devices)):
        shutil.copyfile(data, copy.path / data.relative_to(run.path))
    copy.checkpoints.mkdir()
    number, weights = choose_checkpoint(run, round).round, np.frombuffer(sources[WEIGHTS], "<f4")
    Checkpoint(number, weights, definition["manifest"], {}).save(Checkpoints(copy.checkpoints).path(number))
    settings = job.training.model_dump(mode="json")
    write_json(copy.record, {**record, "settings": settings, "server_data": None, "input_digests": {}})
    return copy


@contextmanager
def safe_to_run(run: RunFolder, config: Path | None, round: str | int = "final") -> Iterator[RunFolder]:
    """Yield the run, or with signed jobs a checked copy of one from the server: this machine has an operator's key."""
    if is_made_here(run) or not (fleet := load_config(config).fleet).signed_jobs:
        yield run
        return
    signed_for = ""  # any fleet of these operators will do, so no device need answer
    with suppress(ValueError, KeyError, TypeError):
        signed_for = unverified_job(run.read().get("signature") or {}).fleet
    pins = Pins(signed_jobs=True, operators=operator_keys(fleet), fleet=signed_for)
    with TemporaryDirectory(prefix="meadow-signed-") as scratch:
        try:
            copy = checked_copy(run, pins, round, Path(scratch, run.path.name))
        except MeadowError as error:
            if error.code in ("unsigned", "unknown_operator"):
                raise MeadowError(error.message, UNCHECKED, error.code) from None
            raise
        copy.exports, copy.logs = run.exports, run.logs
        yield copy


def require_no_signed_jobs(folder: Path, config: Path | None) -> None:
    """A run from the server must not pass for a lone model by a record that is missing or damaged."""
    if load_config(config).fleet.signed_jobs:
        problem = f"{folder} has no readable run.json, so its signature cannot be checked"
        raise MeadowError(problem, UNCHECKED, "unsigned")


def check_quantize(quantize: str | None) -> None:
    if quantize == "int8":
        problem = "int8 is calibrated on the server's data, and with signed_jobs the server converts no model"
        raise InputError(problem, "Use --quantize float16, or none.")
