"""Follows a run on the server, and copies one to this machine."""

import math
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from fleet.exec_rpc import Program
from fleet.hosts.names import STATE
from fleet.hosts.outcome import Outcome
from fleet.local.run_names import LIKE_AN_ID
from meadow.errors import InputError, MeadowError
from meadow.files import replacing
from meadow.protocol.device_limits import SITTING_OUT
from meadow.runs.folder import RunFolder
from meadow.runs.record import UNFINISHED, RunRecord

RECONNECT_LIMIT = 600
RECONNECT_EVERY = 3


def find_run(desk: Program, run_id: str | None) -> RunRecord:
    """Return the record of the run with this id, or of the latest with this name, or else of the latest of all."""
    if run_id:
        named = [] if LIKE_AN_ID.match(run_id) else [run for run in desk.ask("runs") if run.get("name") == run_id]
        return cast(RunRecord, named[-1] if named else desk.ask("record", run_id=Path(run_id).name))
    if not (runs := desk.ask("runs")):
        raise InputError("the server has no runs", "Start one with fleet train.")
    return cast(RunRecord, runs[-1])


def follow(
    desk: Program, run_id: str, position: list[int | None], say: Callable[[str], None], limit: float = math.inf
) -> Iterator[Any]:
    """Yield progress until the run ends, across lost connections and restarts of the server.

    After `limit` seconds, a lost connection is no longer tried again.
    """
    lost_at, ends = None, time.monotonic() + limit
    while True:
        try:
            for news in desk.listen("follow", run_id=run_id, position=position):
                position, lost_at = news["position"], None
                yield news
                if news["status"] not in UNFINISHED:
                    return
        except MeadowError as error:
            is_late = time.monotonic() > ends or time.time() - (lost_at or time.time()) > RECONNECT_LIMIT
            if error.code == "input" or is_late:
                raise
            if lost_at is None:
                say("The server is out of reach. Trying again")
            lost_at = lost_at or time.time()
            desk.host.disconnect()
            time.sleep(RECONNECT_EVERY)


def check_destination(folder: Path, run_id: str | None) -> None:
    run = RunFolder(folder)
    if run.record.is_file() and run.read()["id"] == run_id:
        return
    if folder.is_file() or (folder.exists() and any(entry.name != ".DS_Store" for entry in folder.iterdir())):
        raise InputError(f"{folder} holds something else", "Give --out a new or empty folder.")


def require_plain_id(run_id: str) -> None:
    """The server's id of a run names a folder on this machine, so it must not be a path."""
    if "/" in run_id or run_id.startswith("."):
        raise MeadowError(f"the server names a run {run_id!r:.80}", "Find out who has changed the server.", "damaged")


def pull(desk: Program, run_id: str, folder: Path) -> RunFolder:
    """Copy the run into the folder. In an earlier copy of the same run, the user's own files are kept."""
    require_plain_id(run_id)
    check_destination(folder, run_id)
    run = RunFolder(folder)
    try:
        copy_out(desk, f"{STATE}/runs/{run_id}", folder)
    finally:
        with suppress(InputError, FileNotFoundError):
            if run.read().get("local"):  # with signed jobs, the code of such a run is trusted here
                run.discard("local")
    return run


def copy_out(server: Program, source: str, folder: Path) -> None:
    with server.host.reporting(), tempfile.TemporaryFile() as saved:
        saved.writelines(server.host.docker.get_archive(server.container, source)[0])
        saved.seek(0)
        with tarfile.open(fileobj=saved) as archive:
            # Copy run.json first, so that the next pull recognises the folder if this pull is interrupted.
            for member in sorted(archive, key=lambda member: member.name != f"{Path(source).name}/run.json"):
                parts = Path(member.name).parts[1:]
                if member.isfile() and not {"..", "__pycache__"} & set(parts) and (file := archive.extractfile(member)):
                    (path := folder.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
                    with replacing(path) as draft, draft.open("wb") as copy:
                        shutil.copyfileobj(file, copy)


def check_results(record: dict[str, Any], lines: list[dict[str, Any]], devices: list[str]) -> dict[str, Outcome]:
    """Return each device's result in a `--check` run."""
    failures = (record["error"] or {}).get("devices") or {}
    results = {}
    for name in devices:
        entries = lines[0]["devices"].get(name, {}) if lines else {"train": failures.get(name, {})}
        trouble = next(
            (
                entry
                for entry in entries.values()
                if entry.get("left_out") not in (None, "no_examples", "evaluate_only")
            ),
            None,
        )
        step = entries.get("train", {})
        step = entries["evaluate"] if step.get("left_out") == "evaluate_only" else step
        if trouble and trouble["left_out"] in SITTING_OUT:
            results[name] = Outcome("skipped", trouble["reason"])
        elif trouble:
            hint = trouble["hint"] or "See fleet status."
            results[name] = Outcome.of(MeadowError(trouble["reason"], hint, trouble["left_out"]))
        elif "examples" in step:
            results[name] = Outcome(
                "ok", f"one step in {step['seconds']:.1f} s on {step['computed_on']}", dict(entries)
            )
        elif record["error"]:
            results[name] = Outcome("skipped", "not tried")
        elif step:
            results[name] = Outcome.of(MeadowError(step["reason"], "Give it data.", step["left_out"]))
        else:
            results[name] = Outcome.of(MeadowError("it is not deployed", "Run fleet deploy.", "not_deployed"))
    return results
