"""The scheduled job: a run's folder that never trains. Each night's run is a copy that starts from the live model."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

from meadow import formats
from meadow.comparison.metrics import VARYING_TARGETS, Metrics
from meadow.comparison.stored_model import StoredModel
from meadow.errors import InputError
from meadow.export.start_weights import StartWeights, earlier_for, start_weights_at
from meadow.files import sync, sync_tree, write_json
from meadow.frameworks import FRAMEWORKS, is_installed, require_installed
from meadow.live.publications import LiveRecord, read_live
from meadow.live.schedule import Night, ScheduleRecord, ScheduleSettings, editing_schedule
from meadow.live.state import ModelId, ServerState
from meadow.runs.checkpoints import Checkpoints
from meadow.runs.definition import shared_definition
from meadow.runs.folder import RunFolder
from meadow.runs.record import UNFINISHED, LaunchFields, is_from_0_2

KEPT_FIELDS = ("overrides", "only", "server_data", "fleet", "limits", "name", "signature")
RULE = {"publish", "metric", "margin"}
INT8 = "The live model is int8, which can lose more than a night gains, so the schedule trains but publishes nothing."
NEEDS_LABELS = "A model for anomalies is promoted only if the test data has labelled anomalies to judge it by."
BY_HAND = "Publish a run of this job by hand, once: fleet train, and then fleet publish."
AFTER_A_SWITCH = (
    "Once a run of the fleet's framework is live, by fleet train and fleet publish, run fleet schedule again."
)


def set_job(state: ServerState, upload: Path, settings: ScheduleSettings, next_time: float | None) -> list[str]:
    """Make the uploaded folder the scheduled job, and return warnings. Raise InputError if no night could train it."""
    job, live = RunFolder(upload), read_live(state).live
    require_installed(job.framework, "the server, for this job,")
    if live and (problem := other_framework(state, job, live.model)):
        raise InputError(f"a night starts from the live model, but {problem}", BY_HAND)
    if live and settings.publish == "if_better" and has_varying_targets(state.model(live.model)):
        hint = "Set schedule.publish to never, and publish the nights' runs by hand."
        raise InputError(f"no night can be compared with the live model: it has {VARYING_TARGETS}", hint)
    warnings = list(_doubts(job, state, live.model, settings)) if live else []
    if live and live.quantize == "int8" and settings.publish == "if_better":
        warnings.append(INT8)
    if job.settings().target == "anomalies" and settings.publish == "if_better" and settings.metric is None:
        warnings.append(NEEDS_LABELS)
    sync_tree(upload)
    with editing_schedule(state) as record:
        is_same_rule = record.settings and record.settings.model_dump(include=RULE) == settings.model_dump(include=RULE)
        if not (is_same_rule and record.job and _is_same(job, RunFolder(state.schedule / record.job))):
            record.digests = {}  # the same data may now get another verdict
        upload.rename(state.schedule / upload.name)
        record.settings, record.job, record.next = settings, upload.name, next_time
    for old in state.schedule.glob("job-*"):
        if old.name != upload.name:
            shutil.rmtree(old)
    return warnings


def turn_off(state: ServerState) -> None:
    """End the schedule, and stop its run. A promotion that has reached its canary is finished."""
    with editing_schedule(state) as record:
        record.settings = record.next = None
        with suppress(FileNotFoundError):
            if record.current and (run := state.run(record.current.run)).read()["status"] in UNFINISHED:
                run.stop_request.touch()


def queue_run(state: ServerState, record: ScheduleRecord, night: Night, live: LiveRecord) -> None:
    """Put the night's run among the server's runs, in one rename."""
    job, draft = RunFolder(state.schedule / str(record.job)), RunFolder(state.schedule / ".draft")
    settings, given = job.settings(), job.read()
    _require_one_framework(state, job, night.started_from)
    shutil.rmtree(draft.path, ignore_errors=True)
    shutil.copytree(job.inputs, draft.inputs)
    fields = cast(LaunchFields, {key: value for key, value in given.items() if key in KEPT_FIELDS})
    fields |= {"scheduled": night.time, "unchanged": _known_data(state, record, live)}
    if night.started_from:
        weights = _weights_of(state, night.started_from)
        (draft.inputs / weights.file_name).write_bytes(weights.content)
        if earlier := earlier_for(weights, settings):
            write_json(draft.earlier, earlier.model_dump())
        fields["started_from"] = str(weights.source)
    draft.create(night.run, settings, **fields)
    draft.update(delivered=True)  # else `fleet train` of Meadow 0.2 would take it for a run of its own
    sync_tree(draft.path)
    draft.path.rename(state.run(night.run).path)
    sync(state.runs)


def has_varying_targets(run: RunFolder) -> bool:
    return (schema := run.frozen_schema()) is not None and schema.varying_targets


def other_framework(state: ServerState, job: RunFolder, live: ModelId) -> str | None:
    """Return a sentence if the live model is for another framework than the job, or than one of its runs."""
    if not (stored := state.model(live)).record.exists() or stored.framework == job.framework:
        return None
    theirs, ours = FRAMEWORKS[stored.framework].title, FRAMEWORKS[job.framework].title
    return f"the live model is for {theirs}, and the scheduled job for {ours}"


def _require_one_framework(state: ServerState, job: RunFolder, live: ModelId | None) -> None:
    """Raise InputError if the fleet has changed its framework since the job was handed over."""
    if not is_installed(job.framework):
        title = FRAMEWORKS[job.framework].title
        raise InputError(f"the scheduled job is for {title}, which the server no longer has", AFTER_A_SWITCH)
    if live and (problem := other_framework(state, job, live)):
        raise InputError(problem, AFTER_A_SWITCH)


def data_digests(run: RunFolder) -> dict[str, str]:
    """Return the digest of the data that each device had in the run. Empty if the run is gone, or kept none."""
    with suppress(FileNotFoundError, InputError):
        devices = formats.read_versioned(run.devices, formats.RUN)["devices"]
        return {name: each["digest"] for name, each in devices.items() if each.get("digest")}
    return {}


def _known_data(state: ServerState, record: ScheduleRecord, live: LiveRecord) -> dict[str, list[str]]:
    """Return each device's digests that are not new. A withdrawn model's data would train that same model again."""
    models = {each.model for each in live.publications if each is live.live or each.was_withdrawn}
    known: dict[str, list[str]] = {}
    for digests in (record.digests, *(data_digests(state.model(model)) for model in sorted(models))):
        for name, digest in digests.items():
            known.setdefault(name, []).append(digest)
    return known


def _weights_of(state: ServerState, model: ModelId) -> StartWeights:
    stored = state.model(model)
    if not stored.record.exists():
        raise InputError(f"the server has lost the live model, {model}", "Publish it again, or another run.")
    checkpoint = Checkpoints(stored.checkpoints).path(model.round)
    is_final = stored.read()["model_round"] == model.round
    return start_weights_at(stored.path if is_final else checkpoint)


def _doubts(job: RunFolder, state: ServerState, live: ModelId, schedule: ScheduleSettings) -> Iterator[str]:
    stored, settings = state.model(live), job.settings()
    try:
        earlier = earlier_for(_weights_of(state, live), settings)
    except InputError as error:
        raise InputError(f"a night starts from the live model, and {error.message}", BY_HAND) from None
    if earlier:
        before, now = (shared_definition(each, earlier.data)["model"] for each in (stored.settings(), settings))
        if before != now:
            yield f"The live model is {before}, and this job's is {now}. If they differ, every night fails. {BY_HAND}"
    if schedule.publish == "if_better" and (is_from_0_2(record := stored.read()) or "local" in record):
        yield f"Which examples the live model held out is unknown, so no night can be promoted over it. {BY_HAND}"
    if schedule.publish == "if_better" and schedule.metric and earlier:
        try:  # the settings alone may not tell classes from a quantity
            Metrics([StoredModel(stored, live.round)], schedule.metric)
        except InputError as error:
            yield f"Every night will fail, since {error.message}. {error.hint}"


def _is_same(one: RunFolder, other: RunFolder) -> bool:
    with suppress(FileNotFoundError, InputError):
        first, second = one.read(), other.read()
        return all(first.get(key) == second.get(key) for key in ("settings", "input_digests", "overrides", "only"))
    return False
