"""Checks a request to score stored models. Each model comes with the signature of the run that made it."""

from collections.abc import Iterator, Mapping

from meadow.client.signed.context import require_digests, require_own_run, require_signed_data, require_signed_settings
from meadow.errors import MeadowError
from meadow.pins import Pins
from meadow.protocol.requests import Context, ModelToMeasure, Request
from meadow.runs.signed_model import require_signed_inputs
from meadow.signing.job import NOT_THE_OPERATORS, Job, changed, require_same, verified_job

WAY_ON = (
    "fleet train --from RUN carries that model's weights into a signed run. "
    "If the model is live, replace it once by fleet publish without --if-better."
)


def require_signed_models(request: Request, context: Context, pins: Pins) -> Iterator[tuple[Job, Mapping[str, str]]]:
    """Yield each model's job, with the digests of its inputs."""
    assert request.measure
    require_same("parts", [*request.parts, *request.stages], ["measure"])
    require_digests(context.inputs)
    jobs = [_job_of(model, pins) for model in request.measure.models]
    if not jobs:
        raise changed("measure.models", [], "a signed model")
    if any(job.training.privacy or job.training.secure_aggregation for job in jobs) and not request.measure.verdicts:
        raise changed("measure.verdicts", None, "privacy or secure_aggregation")
    # The context's own code and options start the trainer.
    first = next((job for job in jobs if job.code == context.inputs.get("code")), None)
    if first is None and "code" in context.inputs:
        raise MeadowError("the server's code is not the code that was signed", NOT_THE_OPERATORS, "other_code")
    _require_settings_of_one(jobs, context, pins.device)
    yield from zip(jobs, (model.inputs for model in request.measure.models), strict=True)


def _require_settings_of_one(jobs: list[Job], context: Context, device: str) -> None:
    refusals = []
    for job in jobs:
        try:
            privacy = context.privacy or job.training_of(device).privacy  # scoring spends none, so it may be left out
            return require_signed_settings(job, context.model_copy(update={"privacy": privacy}), device)
        except MeadowError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _job_of(model: ModelToMeasure, pins: Pins) -> Job:
    try:
        job = verified_job(model.signature, pins, f"the run {model.run:.64}")
    except MeadowError as error:
        is_old = error.code in ("unsigned", "unknown_operator", "other_fleet")
        raise MeadowError(error.message, WAY_ON if is_old else error.hint, error.code) from None
    require_own_run(job, model.run)
    require_digests(model.inputs)
    require_signed_inputs(job, model.inputs)
    if "model" not in model.inputs:
        raise changed("inputs.model", None, "a definition")
    require_signed_data(job, model.data)
    if model.personal_of is not None:
        require_same("personal_of", model.personal_of, pins.device if job.training.personalize else None)
    return job
