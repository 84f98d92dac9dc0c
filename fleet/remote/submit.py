"""Submits a run to the server, which then trains it without this machine."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

from fleet.config.load import Config, load_config
from fleet.config.resuming import has_more_to_do, resumed_config
from fleet.config.run_request import Request, check_conflicts, check_minimums
from fleet.config.sections import SERVER
from fleet.deploy.spec import data_folder
from fleet.exec_rpc import Program
from fleet.facts.survey import survey
from fleet.hosts.names import HOST_FILES
from fleet.hosts.pool import HostPool
from fleet.local.run_files import RunFiles, read_run_files
from fleet.remote.models import upload_folder
from fleet.remote.operations import UPGRADE
from fleet.remote.signing import operator_of, record_of, require_own_model
from meadow.errors import InputError
from meadow.files import write_json
from meadow.frameworks import TENSORFLOW
from meadow.protocol.requests import FEATURES
from meadow.runs.folder import RunFolder
from meadow.runs.history import Progress
from meadow.runs.record import LaunchFields, RunRecord, as_in_0_2, is_from_0_2, new_run_id
from meadow.runs.secure_conflicts import require_secure_minimum
from meadow.settings import AS_IN_0_2, Training

# The settings of `--check`: one step on every online device, with no long wait for the others.
CHECK = {
    **{"rounds": 1, "fraction": 1.0, "evaluate_fraction": 1.0, "grace": 10, "wait_limit": 20, "compare_local": False},
    **{"min_devices": 1, "min_evaluate_devices": 1, "min_start_devices": 1, "personalize": False, "patience": None},
}
MORE_DEVICES = "Lower it, or add devices that train."


def submit(
    desk: Program,
    config: Config,
    request: Request,
    only: Sequence[str] | None,
    check: bool,
    name: str | None = None,
    pool: HostPool | None = None,
) -> str:
    """Submit a new run, and return its id."""
    run_id, operator = new_run_id(), operator_of(config, pool)
    with tempfile.TemporaryDirectory() as scratch:
        run = RunFolder(Path(scratch, "incoming", run_id))
        files = write_run(run, desk, config, request, only, check, name)
        if operator:
            operator.sign_new(run, record_of(files.start))
        if _is_0_2(desk):
            _for_0_2(run)
        upload_folder(desk, Path(scratch))
    desk.ask("submit", run_id=run_id)
    return run_id


def write_run(
    run: RunFolder,
    desk: Program,
    config: Config,
    request: Request,
    only: Sequence[str] | None,
    check: bool = False,
    name: str | None = None,
) -> RunFiles:
    """Check the job, and write its files and its record into a new folder that is named by the run's id."""
    settings = config.fleet.training
    check_conflicts(config, bool(config.fleet.server.data))
    if check:
        settings = settings.overridden(CHECK)
        require_secure_minimum(settings, _training_devices(config, only))
    else:
        check_minimums(config, _training_devices(config, only), MORE_DEVICES)
    if config.fleet.signed_jobs:
        require_own_model(config)
        if _is_0_2(desk):
            raise InputError("the server runs Meadow 0.2, which has no signed_jobs", UPGRADE)
    inputs = read_run_files(config, request.start_from)
    fields = _fields(desk, config, request, only) | {"check": check, "started_from": inputs.started_from}
    if name:
        fields["name"] = name
    inputs.write_to(run)
    run.create(run.path.name, settings, **fields)
    return inputs


def resubmit(
    desk: Program,
    config: Config,
    request: Request,
    only: Sequence[str] | None,
    record: RunRecord,
    pool: HostPool | None = None,
) -> bool:
    """Resume a run on the server. Return False if it has nothing left to do."""
    if operator := operator_of(config, pool):
        signed = operator.job_to_resume(record)
        record = record | {"settings": signed.settings}
    fields = _fields(desk, config, request, only)
    then, now = record["fleet"]["config_file"], fields["fleet"]["config_file"]
    assignments = [each for each in request.assignments if each.strip().startswith("training")]
    resumed = resumed_config(record, then, now, request.config, assignments)
    settings = resumed.fleet.training
    if record["status"] == "completed" and not has_more_to_do(record, settings) and _has_results(desk, record):
        return False
    check_conflicts(resumed, bool(config.fleet.server.data))
    if _is_0_2(desk):
        _require_known_to_0_2(settings, fields["limits"])
    check_minimums(resumed, _training_devices(config, only), MORE_DEVICES)
    changes = {**fields, "settings": settings.model_dump(mode="json")}
    if operator:
        changes["signature"] = operator.sign_again(signed, cast(RunRecord, {**record, **changes}))
    elif record.get("signature"):
        changes["signature"] = None
    desk.ask("resume", run_id=record["id"], fields=as_in_0_2(changes) if is_from_0_2(record) else changes)
    return True


def _has_results(desk: Program, record: RunRecord) -> bool:
    """Whether the run's results exist. A Meadow 0.2 server cannot be asked, so assume that they do."""
    return _is_0_2(desk) or bool(desk.ask("has_results", run_id=record["id"]))


def _is_0_2(desk: Program) -> bool:
    return "unreadable" not in desk.ask("status")


def _for_0_2(run: RunFolder) -> None:
    """Rewrite the run for a Meadow 0.2 server, which trains by its own rules and accepts no newer setting."""
    _require_known_to_0_2(run.settings(), run.read()["limits"])
    run.earlier.unlink(missing_ok=True)
    record = as_in_0_2(run.read())
    record["input_digests"].pop(run.earlier.name, None)
    write_json(run.record, record)
    Progress(run).notice(
        f"Warning: the server runs Meadow 0.2, so this run reads and splits data as that did. {UPGRADE}"
    )


def _require_known_to_0_2(settings: Training, limited: Iterable[str] = ()) -> None:
    if settings.framework != TENSORFLOW:
        raise InputError("the server runs Meadow 0.2, which has only TensorFlow", UPGRADE)
    for name in limited:
        raise InputError(f"the server runs Meadow 0.2, which would ignore devices.{name}.limits", UPGRADE)
    lacking = [key for key, old in AS_IN_0_2.items() if getattr(settings, key) not in (old, getattr(Training(), key))]
    newer_values = {
        f"model: {settings.model}": settings.model in FEATURES,
        f"target: {settings.target}": settings.target in ("labels", "anomalies"),
        "label with several columns": len(settings.labels) > 1,
        "compression: sparse": settings.compression == "sparse",
        "partition.by": settings.partition.by,
        "privacy": settings.privacy,
        "secure_aggregation": settings.secure_aggregation,
    }
    for key in [*lacking, *(key for key, is_used in newer_values.items() if is_used)]:
        raise InputError(f"the server runs Meadow 0.2, which has no training.{key}", UPGRADE)


def _training_devices(config: Config, only: Sequence[str] | None) -> int:
    return sum(config.fleet.devices[name].trains for name in only or config.fleet.devices)


def _fields(desk: Program, config: Config, request: Request, only: Sequence[str] | None) -> LaunchFields:
    fleet = config.fleet
    # Leave out what differs from one operator's laptop to another's.
    in_file = load_config(request.config).fleet.training.model_dump(mode="json", exclude={"data", "partition"})
    in_file["model"] = Path(in_file["model"]).name
    in_file["strategy"]["name"] = Path(in_file["strategy"]["name"]).name
    return {
        "overrides": {name: device.overrides for name, device in fleet.devices.items() if device.overrides},
        "only": only,
        "limits": fleet.limits,
        "server_data": _server_data(desk, config) if fleet.server.data else None,
        "fleet": {"name": fleet.name, "config_file": {"training": in_file}, "asked": [[*request.assignments], only]},
    }


def _server_data(desk: Program, config: Config) -> str:
    """Return the path of the server's data inside its container."""
    with desk.host.reporting():
        found, mounts = survey(desk.host, config.fleet), desk.host.docker.mounts(desk.container)
    if (folder := data_folder(found)) is None:
        problem = f"server.data names {found.machine.data_path}, which is {found.machine.data} on the {SERVER}"
        raise config.mistake("server.data", problem, "Check it, and run fleet deploy.")
    if HOST_FILES + folder not in mounts:
        raise InputError("server.data has changed since the server was deployed", "Run fleet deploy.")
    return HOST_FILES + found.machine.data_path
