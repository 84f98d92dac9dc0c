"""Finds the RUN that `report`, `export` and `publish` take: an id or a folder, and by default the latest."""

from pathlib import Path

from fleet.config.fleet_checks import load_fleet
from fleet.config.load import load_config
from fleet.config.run_request import RUNS
from fleet.exec_rpc import running_desk
from fleet.hosts.pool import HostPool
from fleet.remote import runs as remote
from meadow.errors import InputError, MeadowError
from meadow.runs.folder import RunFolder, runs_in
from meadow.runs.record import UNFINISHED


def find_run(named: str | None, config: Path | None = None) -> RunFolder:
    """Return the run's folder. A fleet's run is pulled if it is not here, or was still training when last pulled."""
    here = _here(named)
    is_stale = here is not None and "fleet" in here.read() and here.read()["status"] in UNFINISHED
    if (here is None or is_stale or named is None) and _is_deployable(config):
        try:
            return _from_server(config, named, here)
        except MeadowError:
            if here is None:
                raise
    if here is None:
        problem = f"there is no run {named}" if named else f"there is no run in {RUNS.absolute()}"
        raise InputError(problem, "Name a run's id or folder, or train one first.")
    return here


def _here(named: str | None) -> RunFolder | None:
    if named is None:
        return max(runs_in(RUNS), key=lambda run: run.read()["launched"], default=None)
    path = Path(named).expanduser()
    folders = (path, RUNS / named, *([path.parent] if path.name == "run.json" else []))
    by_id = (run for run in runs_in(RUNS) if run.read()["id"] == named)
    return next((RunFolder(folder) for folder in folders if (folder / "run.json").is_file()), None) or next(by_id, None)


def _is_deployable(config: Path | None) -> bool:
    fleet = load_config(config).fleet
    return bool(fleet.devices and fleet.server.address)


def _from_server(config: Path | None, named: str | None, here: RunFolder | None) -> RunFolder:
    known = here.read() if here else None
    with HostPool(load_fleet(config).fleet) as pool:
        desk = running_desk(pool)
        record = remote.find_run(desk, known["id"] if known and named else named)
        if here and known and known["id"] == record["id"]:
            is_current = known["status"] not in UNFINISHED and known["launched"] == record["launched"]
            return here if is_current else remote.pull(desk, record["id"], here.path)
        if here and known and known["launched"] > record["launched"]:
            return here
        return remote.pull(desk, record["id"], RUNS / record["id"])
