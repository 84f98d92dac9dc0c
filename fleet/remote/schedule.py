"""Hands the job and its `schedule:` to the server."""

import json
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from fleet.config.load import Config
from fleet.config.run_request import Request
from fleet.config.sections import Fleet
from fleet.exec_rpc import Program
from fleet.hosts.pool import HostPool
from fleet.remote.live import model_of, stored_path
from fleet.remote.models import upload_folder
from fleet.remote.operations import require_current
from fleet.remote.schedule_notice import announce_schedule
from fleet.remote.signing import operator_of
from fleet.remote.submit import write_run
from meadow.comparison.metric_names import check_metric
from meadow.errors import InputError
from meadow.limits import Hours
from meadow.live.schedule import ScheduleSettings
from meadow.runs.folder import RunFolder
from meadow.runs.record import RunRecord, new_run_id
from meadow.text import list_names

TIMES_CHECKED = 24 * 60  # a whole day, even at one a minute


def check_schedule(config: Config) -> None:
    if config.fleet.schedule.cron is None:
        hint = 'Say when to train, in fleet.yaml: schedule: {cron: "0 2 * * *"} is every night at 2.'
        raise config.mistake("schedule", "schedule.cron is missing", hint)
    try:
        check_metric(config.fleet.training, config.fleet.schedule.metric)
    except InputError as error:
        raise config.mistake("schedule.metric", error.message, error.hint) from None


def hand_over(
    desk: Program,
    config: Config,
    request: Request,
    only: Sequence[str] | None,
    name: str | None,
    now: bool,
    pool: HostPool | None = None,
) -> dict[str, Any]:
    """Return the server's summary of the schedule, with `warnings`. With `now`, the first night begins at once."""
    status, operator = require_current(desk), operator_of(config, pool)
    job, settings = f"job-{new_run_id()}", _with_timezone(config.fleet).model_dump()
    with tempfile.TemporaryDirectory() as scratch:
        write_run(run := RunFolder(Path(scratch, "incoming", job)), desk, config, request, only, name=name)
        if operator:
            signed = operator.sign_new(run, _live_record(desk, status), schedule=settings, now=now)
        upload_folder(desk, Path(scratch))
    handed = dict(desk.ask("set_schedule", upload=job, settings=settings, now=now))
    if operator and pool:
        handed["warnings"] += announce_schedule(pool, signed)
    return handed


def _live_record(desk: Program, status: Mapping[str, Any]) -> RunRecord | None:
    """Return the record of the live model's run, whose split the nights keep."""
    if (live := model_of(status["live"]["model"])) is None:
        return None
    with desk.host.reporting():
        found = desk.host.docker.read_files(desk.container, f"{stored_path(live)}/run.json")
    with suppress(ValueError, KeyError):
        return cast(RunRecord, json.loads(found["run.json"]))
    return None


def device_warnings(fleet: Fleet, devices: Sequence[str], served: Mapping[str, Any]) -> Iterator[str]:
    """Yield a warning for the devices that the schedule will pass over. `served` is from the live model's summary."""
    if unknown := [name for name, each in served.items() if each["run"] and not each["wanted"]]:
        problem = f"The server has no record of the model on {list_names(unknown)}, so the schedule leaves it there."
        yield f"{problem} Run fleet publish once, with the run that should be live."
    schedule, times = _with_timezone(fleet), [time.time()]
    while len(times) <= TIMES_CHECKED and (following := schedule.time_after(times[-1])):
        times.append(following)
    limited = {name: Hours(span, fleet.timezone) for name in devices if (span := fleet.devices[name].limits.hours)}
    if outside := [name for name, hours in limited.items() if not any(map(hours.seconds_left, times[1:]))]:
        problem = f"The schedule's times are outside the hours of {list_names(outside)}, whose data may never be used."
        yield f"{problem} Change schedule.cron, or limits.hours."


def _with_timezone(fleet: Fleet) -> ScheduleSettings:
    return fleet.schedule.model_copy(update={"timezone": fleet.timezone})
