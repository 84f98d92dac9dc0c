"""What `fleet` asks of a deployed server, through `docker exec`: `python -m meadow.server.desk OP JSON`.

Every answer is a line of JSON. The program works on the state folder alone, so no control port has to be open.
"""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from meadow.errors import InputError, MeadowError
from meadow.files import locked, sync, sync_tree, write_bytes
from meadow.live.documents import LOCK_LIMIT
from meadow.live.models import store_model
from meadow.live.operation import Operation
from meadow.live.schedule import read_schedule
from meadow.live.state import ModelId, ServerState
from meadow.process.exec_rpc import answer
from meadow.runs.folder import RunFolder, read_runs, unreadable, unreadable_runs
from meadow.runs.follow import Follower, read_now
from meadow.runs.record import UNFINISHED, RunRecord, new_run_id
from meadow.server.model_desk import ModelDesk

STATE = Path("/state")
ONLINE = Path(tempfile.gettempdir(), "meadow-online.json")  # the launcher keeps the online devices' names here
FOLLOW_FOR = 20.0  # Docker does not end an exec whose caller has gone
STOP_LIMIT = 60.0


class Desk(ModelDesk):
    def __init__(self, state: Path, online: Path) -> None:
        super().__init__(ServerState(state))
        self._runs, self._incoming = self._state.runs, self._state.incoming
        self._online = online

    def status(self) -> dict[str, Any]:
        runs = self._all_runs(checks=True)
        latest = next((run for run, record in runs.items() if record["status"] in UNFINISHED), None)
        latest = latest or next((run for run in reversed(runs) if not runs[run].get("check")), None)
        return {
            "online": json.loads(self._online.read_bytes()) if self._online.exists() else [],
            "roster": self._roster.names(),
            "run": latest and runs[latest],
            "unreadable": [run.path.name for run in unreadable_runs(self._runs, runs)],
            "now": latest and read_now(latest),
            "telemetry": _latest_telemetry(latest) if latest else {},
            "live": self.live(),
            "schedule": self.schedule(),
            **({"has_private_runs": True} if any("privacy" in record for record in runs.values()) else {}),
        }

    def runs(self) -> list[RunRecord]:
        return list(self._all_runs().values())

    def record(self, run_id: str) -> RunRecord:
        return self._run(run_id).read()

    def enrol(self, name: str, key: str) -> None:
        write_bytes(self._roster.path(name), key.encode())

    def revoke(self, name: str) -> None:
        self._roster.path(name).unlink(missing_ok=True)

    def submit(self, run_id: str) -> None:
        """Queue a run whose folder has been uploaded to `incoming`."""
        with locked(self._runs, wait=LOCK_LIMIT):
            self._refuse_if_busy()
            self._delete_checks()
            RunFolder(self._incoming / run_id).update(launched=time.time())
            sync_tree(self._incoming / run_id)
            (self._incoming / run_id).rename(self._runs / run_id)
            sync(self._runs)
            shutil.rmtree(self._incoming)  # with whatever a full disk or a lost connection has left there

    def resume(self, run_id: str, fields: dict[str, Any]) -> None:
        from meadow.runs.integrity import require_resumable  # its imports would slow every other request

        with locked(self._runs, wait=LOCK_LIMIT):
            self._refuse_if_busy()
            require_resumable(run := self._run(run_id))
            run.requeue(**fields, launched=time.time(), delivered=False)

    def store(self, run_id: str, round: str | int = "final") -> ModelId:
        return store_model(self._state, self._run(run_id), round)

    def operate(self, kind: str, arguments: dict[str, Any], only: list[str] | None = None) -> str:
        """Queue an operation, and return its id."""
        with locked(self._runs, wait=LOCK_LIMIT):
            self._refuse_if_busy()
            (operation := self._operation(f"{new_run_id()}-{kind}")).queue(kind, arguments, only)
        return operation.path.name

    def result(self, operation: str) -> dict[str, Any]:
        return self._operation(operation).result()

    def cancel(self, operation: str) -> None:
        self._operation(operation).stop_request.touch()

    def has_results(self, run_id: str) -> bool:
        from meadow.runs.integrity import has_its_results

        return has_its_results(self._run(run_id))

    def delivered(self, run_id: str) -> None:
        """Record that an operator has seen how the run ended."""
        run = self._run(run_id)
        if run.read()["status"] not in UNFINISHED:
            run.update(delivered=True)

    def stop(self, run_id: str) -> RunRecord:
        run, ends = self._run(run_id), time.monotonic() + STOP_LIMIT
        run.stop_request.touch()
        while run.read()["status"] in UNFINISHED:
            if time.monotonic() > ends:
                raise MeadowError("the run has not stopped yet", "See fleet logs --only server.", "server_busy")
            time.sleep(0.1)
        self.delivered(run_id)
        return run.read()

    def follow(self, run_id: str, position: list[int | None]) -> Iterator[dict[str, Any]]:
        """Yield the progress of a run, or of an operation."""
        operation = self._operation(run_id)
        follower = Follower(operation if operation.record.exists() else self._run(run_id), *position)
        ends = time.monotonic() + FOLLOW_FOR
        while True:
            yield (news := follower.news())
            if news["status"] not in UNFINISHED or time.monotonic() > ends:
                return
            time.sleep(0.25)

    def _run(self, run_id: str) -> RunFolder:
        runs = self._all_runs(checks=True)
        for run in runs:
            if run.path.name == run_id:
                return run
        if any(run.path.name == run_id for run in unreadable_runs(self._runs, runs)):
            raise unreadable(run_id)
        raise InputError(f"the server has no run {run_id}", "fleet runs lists them.")

    def _operation(self, name: str) -> Operation:
        return Operation(self._state.operations / Path(name).name)

    def _all_runs(self, checks: bool = False) -> dict[RunFolder, RunRecord]:
        runs = [(run, record) for run, record in read_runs(self._runs).items() if checks or not record.get("check")]
        return dict(sorted(runs, key=lambda entry: entry[1]["launched"]))

    def _refuse_if_busy(self) -> None:
        for run, record in self._all_runs(checks=True).items():
            if record["status"] in UNFINISHED:
                raise MeadowError(f"the run {run.path.name} is training", "Wait for it, or fleet stop.", "server_busy")
        if night := read_schedule(self._state).current:
            problem = f"the schedule is {night.step} its run {night.run}"
            raise MeadowError(problem, "Wait for it. fleet status shows how far it is.", "server_busy")

    def _delete_checks(self) -> None:
        """Move the runs of `train --check` to `incoming`, which `submit` deletes. A locked one waits for next time."""
        for run, record in self._all_runs(checks=True).items():
            if record.get("check"):
                with suppress(BlockingIOError), locked(run.path):
                    run.path.rename(self._incoming / run.path.name)  # in one step, so that nobody sees half a run


def _latest_telemetry(run: RunFolder) -> dict[str, Any]:
    lines = run.read_rounds_after(max(0, run.read()["rounds_completed"] - 1))
    return {name: each["telemetry"] for line in lines for name, each in line["devices"].items() if "telemetry" in each}


if __name__ == "__main__":
    answer(lambda name: getattr(Desk(STATE, ONLINE), name))
