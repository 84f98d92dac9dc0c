"""Refuses a request unless all of it follows from a job that an operator has signed."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from meadow.client.input_cache import InputCache
from meadow.client.signed.context import require_signed_context
from meadow.client.signed.measure import require_signed_models
from meadow.client.signed.parts import require_signed_parts
from meadow.errors import MeadowError
from meadow.live.schedule import ScheduleSettings
from meadow.pins import Identity
from meadow.protocol.requests import Context, Request
from meadow.runs.signed_model import require_signed_definition
from meadow.signing.history import SCHEDULE_AGAIN, CurrentRun, History, editing_history
from meadow.signing.job import Job, verified_job

YEAR_3000 = 32_503_680_000


def require_signed(request: Request, context: Context, identity: Identity, inputs: InputCache) -> bool:
    """Raise MeadowError if the request is refused. Return False if a definition must first be sent again."""
    pins = identity.pins
    if not pins.signed_jobs:
        hint = "With signed_jobs: true, run fleet deploy. Without it, start the run or the schedule again."
        raise MeadowError("the job is signed, and it has no operator's key to check that with", hint, "not_pinned")
    if request.measure:
        models = list(require_signed_models(request, context, pins))
        return all([*_check_definitions(models, request, inputs)])

    job = verified_job(context.signature, pins)
    require_signed_context(job, context, pins.device)
    number = require_signed_parts(job, request, pins.device)
    if not all(_check_definitions([(job, context.inputs)], request, inputs)):
        return False
    with editing_history(identity.records) as history:
        if job.schedule and not (history.current and history.current.run == context.run):
            _require_a_night(job, context.night, history)
        _count(history.enter(job, context.run, context.night or 0, identity.records), job, request, context, number)
    return True


def _check_definitions(
    models: list[tuple[Job, Mapping[str, str]]], request: Request, inputs: InputCache
) -> Iterator[bool]:
    """Check each model's definition, and yield whether the device has it."""
    for job, digests in models:
        if digest := digests.get("model"):
            if not (path := inputs.path(digest)).exists():  # storing a blob by its hash opens nothing
                sent = [blob for name, blob in request.blobs.items() if name.startswith("model")]
                inputs.store(sent, in_use=[each for _, own in models for each in own.values()])
            if path.exists():
                _check_definition(job, path)
            yield path.exists()


@lru_cache(maxsize=8)  # the path holds the content's hash
def _check_definition(job: Job, path: Path) -> None:
    try:
        definition = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        definition = None
    require_signed_definition(job, definition)


def _require_a_night(job: Job, night: float | None, history: History) -> None:
    if night is not None and 0 < night < YEAR_3000:
        is_first = job.now and not history.has_seen_a_night_of(job)
        if is_first or ScheduleSettings(**job.schedule or {}).time_after(night - 1) == night:
            return
    raise MeadowError("the job is replayed: this run is not a night of its schedule", SCHEDULE_AGAIN, "replayed")


def _count(current: CurrentRun, job: Job, request: Request, context: Context, number: int | None) -> None:
    reading = context.data.reading
    current.keep("reading.image_shape", reading["image_shape"])
    if "model" in context.inputs or current.highest:  # until then, --from has only the earlier run's columns
        current.keep("reading.known_inputs", reading["known_inputs"])
    current.keep("reading.split.columns", reading["split"]["columns"])
    if number is not None:
        weights = request.stages.get("compression", {}).get("digest")  # which that stage checks
        weights = weights or hashlib.sha256(request.blobs.get("weights", b"")).hexdigest()
        current.train(number, str(weights), job.training.keep_checkpoints)
    for part in ("alone", "personalize"):
        if getattr(request, part) is not None:
            current.count(part)
            current.finished = True
    if request.evaluate and request.evaluate.confusion:  # only the final model is scored for the report
        current.finished = True
