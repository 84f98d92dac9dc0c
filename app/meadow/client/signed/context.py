"""Checks a request's context against the signed job: the inputs, the reading of data, privacy and the GPU."""

import re
from collections.abc import Mapping
from typing import Any

from meadow.data.options import PRIVATE_SPLIT, Reading
from meadow.errors import MeadowError
from meadow.protocol.requests import Context, DataOptions
from meadow.runs.signed_model import require_signed_inputs
from meadow.signing.job import NOT_THE_OPERATORS, Job, changed, require_same

# The fields that are checked elsewhere, or that can only make a device stop early or refuse.
NOT_SETTINGS = {"run", "signature", "night", "inputs", "data", "limits", "needs", "limit", "pace", "privacy_spent"}
ARRAYS_KEEP_THEIR_SIZE = "Only image files are resized. If the data holds arrays, leave out training.image_size."


def require_signed_context(job: Job, context: Context, device: str) -> None:
    require_own_run(job, context.run)
    require_digests(context.inputs)
    require_signed_inputs(job, context.inputs)
    if job.only is not None and device not in job.only:
        raise changed("only", device, job.only)
    require_signed_settings(job, context, device)
    require_signed_data(job, context.data)
    for key in ("cpus", "temperature"):
        require_same(f"limits.{key}", getattr(context.limits, key, None), job.limits.get(device, {}).get(key))
    if not job.limits.get(device, {}).get("hours"):  # the end of its hours would stop it after any number of batches
        require_same("limits.seconds", context.limits and context.limits.seconds, None)
    if job.training.secure_aggregation and "secure_aggregation" not in (context.needs or ()):
        raise changed("secure_aggregation", None, job.settings["secure_aggregation"])


def require_own_run(job: Job, run: str) -> None:
    if not job.covers(run):
        problem = f"the job is replayed: it was signed for {job.run}, and not for {run!r:.80}"
        raise MeadowError(problem, NOT_THE_OPERATORS, "replayed")


def require_digests(inputs: Mapping[str, str]) -> None:
    for name, digest in inputs.items():
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise changed(f"inputs.{name:.40}", digest, "a hash")


def require_signed_settings(job: Job, context: Context, device: str) -> None:
    """A field of the context that is not named here must keep its default."""
    own = job.training_of(device)
    settings = {"gpu": own.gpu_options, "framework": own.framework, "privacy": own.privacy}
    signed = Context(run=context.run, data=context.data, inputs={}, **settings)
    require_same("", context.model_dump(exclude=NOT_SETTINGS), signed.model_dump(exclude=NOT_SETTINGS))


def require_signed_data(job: Job, data: DataOptions) -> None:
    """The server may fill in only what it takes from the schema: the images' shape, and the names of columns."""
    settings = job.training
    signed = DataOptions(
        load_data_in=job.model_file if job.loads_data else None,
        limit=settings.prepare_limit,
        target=settings.target,
        reading={},
    )
    require_same("data", data.model_dump() | {"reading": {}}, signed.model_dump())
    try:
        asked = Reading(**data.reading)
    except ValueError:
        raise changed("reading", data.reading, "other options") from None
    if asked.split is None:
        raise changed("reading.split", None, job.split)
    if settings.image_size and asked.image_shape and asked.image_shape[:2] != settings.image_size:
        raise changed("image_size", asked.image_shape[:2], settings.image_size, ARRAYS_KEEP_THEIR_SIZE)
    filled: dict[str, Any] = asked.model_dump(include={"image_shape", "known_inputs"})
    filled["split"] = job.split | asked.split.model_dump(include={"columns", "unknown_before"})
    if asked.split.name + PRIVATE_SPLIT == job.split["name"]:  # it starts from weights that trained without privacy
        filled["split"]["name"] = asked.split.name
    if job.split.get("released"):
        filled["released_examples"] = asked.released_examples
    require_same("reading", data.reading, Reading.of(settings).changed(**filled).model_dump(mode="json"))
