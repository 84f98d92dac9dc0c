"""Resumes an earlier one-machine run: with its own settings, plus `--set` and later edits of the config file."""

from collections.abc import Iterator
from contextlib import contextmanager

from fleet.config.load import DEFAULT_FILE, load_config
from fleet.config.resuming import START_ANEW, has_more_to_do, resumed_config
from fleet.config.run_request import RUNS, Request, check_job, file_values, require_extra, server_data
from fleet.local.light_devices import with_light_devices
from fleet.local.pins import with_pins
from meadow.errors import InputError
from meadow.runs.folder import RunFolder, runs_in, unreadable, unreadable_runs
from meadow.runs.integrity import has_its_results, require_resumable


@contextmanager
def resumed_run(request: Request) -> Iterator[RunFolder]:
    """Yield the run to resume, locked. Its record changes only after every check has passed."""
    if request.start_from:
        raise InputError("--resume carries a run on, and --from starts a new one", "Give only one of them.")
    run = run_to_resume(request)
    with run.locked():
        record = run.read()
        if "local" not in record:
            raise InputError(f"{run.path} was not trained on one machine", "Start a new run from it with --from.")
        devices = record["local"]["devices"]
        if request.centralized and not record.get("centralized"):
            raise InputError("the run is not a centralized one", START_ANEW)
        if request.devices not in (None, devices) and not request.centralized:
            raise InputError(f"the run has {devices} device(s), not {request.devices}", START_ANEW)
        file = file_values(request) if request.config or DEFAULT_FILE.is_file() else record["local"]["config_file"]
        config = resumed_config(record, record["local"]["config_file"], file, request.config, request.assignments)
        settings = config.fleet.training
        if has_more_to_do(record, settings) or not has_its_results(run):
            require_extra(request.extra, settings.framework)
            require_resumable(run)
            check_job(config, devices, request.on_cluster)
            outside_training = [each for each in request.assignments if not each.strip().startswith("training")]
            fleet = load_config(request.config, outside_training)
            launch = with_light_devices(record["local"] | {"config_file": file}, fleet, request)
            run.requeue(
                launched=request.made_at,
                settings=settings.model_dump(mode="json"),
                server_data=server_data(config),
                local=with_pins(launch, fleet),
            )
        yield run


def run_to_resume(request: Request) -> RunFolder:
    if request.out is None:
        runs = runs_in(RUNS)
        for other in unreadable_runs(RUNS, runs):  # if the latest run is unreadable, do not resume an older one
            if not runs or other.rounds.stat().st_mtime_ns > runs[-1].record.stat().st_mtime_ns:
                raise unreadable(str(other.path))
        if not runs:
            raise InputError(f"there is no run to resume in {RUNS.absolute()}", "Name its folder with --out.")
        return runs[-1]
    run = RunFolder(request.out)
    if not run.record.is_file() and run.rounds.exists():
        raise unreadable(str(run.path))
    if not run.record.is_file():
        raise InputError(f"there is no run to resume in {run.path}", "Check --out, or leave out --resume to start one.")
    return run
