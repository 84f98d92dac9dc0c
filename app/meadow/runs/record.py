"""A run's record, `run.json`: how the run was started, how far it is, and its result."""

import platform
import secrets
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, Literal, NotRequired, TypedDict, TypeVar, cast

from meadow import formats
from meadow.settings import AS_IN_0_2, AUTO, Training
from meadow.version import VERSION

Status = Literal["queued", "running", "completed", "stopped", "failed"]
UNFINISHED = ("queued", "running")


class LocalLaunch(TypedDict):
    """How a one-machine run was started."""

    devices: int | None  # None until the data shows how many users it has, where each is to be a device
    config_file: dict[str, Any]  # the file's own values, by which a resume finds later edits
    pins: NotRequired[dict[str, Any]]  # `signed_jobs`, and under `devices` each one's `privacy_budget` and `require`
    light: NotRequired[list[str]]  # the devices that have `role: light`


class FleetLaunch(TypedDict):
    """How a run on a deployed fleet was started."""

    name: str  # the fleet's
    config_file: dict[str, Any]  # the file's own values, by which a resume finds later edits
    asked: list[Any]  # the values of --set and of --only


class RunRecord(TypedDict):
    """Every key of `run.json`."""

    format: int
    id: str
    status: Status  # a run that was killed outright still says "running"
    created: str  # ISO 8601, in UTC
    launched: float  # Unix time of the latest start or resume
    rounds_completed: int
    seconds: float  # the sum of the completed rounds' times
    metrics: dict[str, Any]  # the final model's, on the devices' test data
    server_metrics: dict[str, Any]  # the final model's, on the server's data
    mean_of_devices: NotRequired[list[str]]  # the metrics that could not be pooled, and so are averaged
    recall: NotRequired[dict[str, float]]  # the final model's, by class
    threshold: NotRequired[float | dict[str, float]]  # a higher score is an anomaly. By name if each device has its own
    anomalies: NotRequired[dict[str, Any]]  # how the thresholds were set, and how they did on the test data
    personal: NotRequired[
        dict[str, dict[str, Any]]
    ]  # by device: `shared`, `personal` and `alone` metrics, and `chosen`
    privacy: NotRequired[dict[str, Any]]  # the `epsilon` spent, at `delta`, and what each of the `devices` did
    stopped_early: NotRequired[bool]  # whether `patience` ended the rounds
    model_round: int | None  # the round that the model's file is from
    best_round: int | None  # of the rounds that still have a checkpoint, the one with the lowest loss
    error: dict[str, Any] | None  # a failed run's `MeadowError.to_json()`
    settings: dict[str, Any]  # the `training:` section. Read it through `settings_of`
    overrides: dict[str, dict[str, Any]]  # each device's own settings, by its name
    server_data: str | None  # the path of the server's test data, as the server sees it
    started_from: str | None  # where --from took the first weights
    input_digests: NotRequired[dict[str, str]]  # SHA-256 by path within inputs/. Meadow 0.2 kept none
    versions: dict[str, str]  # of Meadow, Flower, Python and, once the model is built, the framework
    name: NotRequired[str]  # from `train --name`
    limits: NotRequired[dict[str, dict[str, Any]]]  # by device: `hours`, `cpus`, `temperature` and `timezone`
    drift: NotRequired[dict[str, list[dict[str, Any]]]]  # by device, how its data differs from the earlier run's
    signature: NotRequired[dict[str, str] | None]  # the signed `job` as JSON text, and its `sshsig`
    # Only in a one-machine run:
    local: NotRequired[LocalLaunch]
    centralized: NotRequired[bool]  # whether it is the baseline, with all the data on one device
    # Only in a run on a fleet:
    fleet: NotRequired[FleetLaunch]
    only: NotRequired[Sequence[str] | None]  # the devices that --only chose
    check: NotRequired[bool]  # whether it is the one-step trial of `fleet train --check`
    delivered: NotRequired[bool]  # whether an operator has seen how the run ended
    scheduled: NotRequired[float]  # the schedule's time that the run stands for, in Unix time
    unchanged: NotRequired[dict[str, list[str]]]  # by device, the digests of data that would not be worth training on


class LaunchFields(TypedDict, total=False):
    """The keys of `RunRecord` that a command may set when it creates a run."""

    status: Status
    launched: float
    overrides: dict[str, dict[str, Any]]
    server_data: str | None
    started_from: str | None
    local: LocalLaunch
    centralized: bool
    fleet: FleetLaunch
    only: Sequence[str] | None
    check: bool
    name: str
    limits: dict[str, dict[str, Any]]
    scheduled: float
    signature: dict[str, str] | None
    unchanged: dict[str, list[str]]


class UpdateFields(LaunchFields, total=False):
    """The keys of `RunRecord` that may change once the run exists."""

    rounds_completed: int
    seconds: float
    metrics: dict[str, Any]
    server_metrics: dict[str, Any]
    mean_of_devices: list[str]
    recall: dict[str, float]
    threshold: float | dict[str, float]
    anomalies: dict[str, Any]
    personal: dict[str, dict[str, Any]]
    privacy: dict[str, Any]
    stopped_early: bool
    model_round: int | None
    best_round: int | None
    error: dict[str, Any] | None
    settings: dict[str, Any]
    versions: dict[str, str]
    delivered: bool
    drift: dict[str, list[dict[str, Any]]]


Fields = TypeVar("Fields", bound=Mapping[str, Any])


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def new_record(run_id: str, settings: Training, input_digests: dict[str, str]) -> RunRecord:
    """Return the record of a run that is queued and has trained nothing."""
    return {
        "format": formats.RUN,
        "id": run_id,
        "status": "queued",
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "launched": time.time(),
        "rounds_completed": 0,
        "seconds": 0,
        "metrics": {},
        "server_metrics": {},
        "model_round": None,
        "best_round": None,
        "error": None,
        "settings": settings.model_dump(mode="json"),
        "overrides": {},
        "server_data": None,
        "started_from": None,
        "input_digests": input_digests,
        "versions": {"meadow": VERSION, "flwr": version("flwr"), "python": platform.python_version()},
    }


def is_from_0_2(record: RunRecord) -> bool:
    """Whether the run reads and splits its data as Meadow 0.2 did."""
    return "missing" not in record["settings"]


def settings_of(record: RunRecord) -> dict[str, Any]:
    """Return the run's settings. For a run of Meadow 0.2, newer settings get the values that match its behaviour."""
    return (AS_IN_0_2 if is_from_0_2(record) else {}) | dict(record["settings"])


def as_in_0_2(fields: Fields) -> Fields:
    """Return a record's fields without the settings that Meadow 0.2 lacks, so that it can still open the run."""
    kept = dict(fields)
    for key in fields.keys() & {"settings", "training"}:
        kept[key] = {name: value for name, value in fields[key].items() if not _is_left_out(name, value)}
        kept[key] |= {"model": "cnn"} if kept[key].get("model") == AUTO else {}
    for key in fields.keys() & {"local", "fleet", "config_file"}:
        kept[key] = as_in_0_2(fields[key])
    return cast(Fields, kept)


def _is_left_out(name: str, value: Any) -> bool:
    """Whether a 0.2 run does not store a setting. It does store `patience` or `personalize`, if a resume sets them."""
    return name in AS_IN_0_2 and not (value and name in ("patience", "personalize"))
