"""Decides what `fleet train` does: start a run, resume one, or attach to one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fleet.cli.hosts import Session
from fleet.config.resuming import nothing_to_resume
from fleet.config.run_request import RUNS, Request
from fleet.deploy.fleet_id import states_at_start
from fleet.deploy.guard import changing
from fleet.deploy.pin_findings import pin_findings
from fleet.exec_rpc import Program
from fleet.local.run_names import means_live
from fleet.remote import runs as remote
from fleet.remote.live import live_model
from fleet.remote.submit import resubmit, submit
from fleet.results.find import find_start
from meadow.errors import MeadowError
from meadow.runs.folder import unreadable
from meadow.runs.record import UNFINISHED, RunRecord


def server_run(at: Session, desk: Program, named: str | None) -> RunRecord:
    """Return the server's run with this id or name, the live model's run, or else the latest."""
    return remote.find_run(desk, live_model(at.crew, desk).run if means_live(named) else named)


@dataclass(frozen=True)
class Starter:
    at: Session
    desk: Program
    request: Request
    only: list[str] | None
    name: str | None = None
    run: str | None = None  # the run to resume

    def start_or_attach(self) -> tuple[str, list[Any]]:
        """Return the id of the run to follow, and the position to follow it from."""
        if self.request.resume:
            record, _ = self._resume()
            return record["id"], [record["rounds_completed"], None]
        latest = self.desk.ask("status")["run"]
        if not (latest and self._is_asked_for(latest)):
            return self.start(), [0, 0]
        called = f"{'the scheduled ' * ('scheduled' in latest)}run {latest['id']}"
        is_training = latest["status"] in UNFINISHED
        self._say(f"Attaching to {called}" if is_training else f"Run {latest['id']} ended while you were away")
        return latest["id"], [0, 0]

    def detach(self) -> dict[str, Any]:
        """Start or resume a run, unless the server is busy. Return the JSON, which says which happened."""
        if self.request.resume:
            record, started = self._resume()
            run_id = record["id"]
        elif busy := self._report_if_busy():
            return busy
        else:
            try:
                run_id, started = self.start(), True
            except MeadowError as error:  # the schedule, or another operator, may have begun meanwhile
                if error.code == "server_busy" and (busy := self._report_if_busy()):
                    return busy
                raise
        if started:
            self._say("fleet train attaches to it, and fleet stop ends it.")
        return dict(self.desk.ask("record", run_id=run_id)) | {"started": started, "busy": None}

    def start(self, check: bool = False) -> str:
        if self.request.out and not check:
            remote.check_destination(self.request.out, None)
        self._warn_of_pins()
        request = replace(self.request, start_from=find_start(self.request.start_from, self.request.config))
        with changing(self.at.crew, "train"):  # a deploy under way would restart the run's containers
            run_id = submit(self.desk, self.at.config, request, self.only, check, self.name, self.at.crew)
        if not check:
            self._say(f"Started run {run_id}")
        return run_id

    def _is_asked_for(self, latest: Mapping[str, Any]) -> bool:
        """Repeating the command attaches to its run, even to one that ended while nobody was following it."""
        if latest.get("check") or self.request.start_from or self.name not in (None, latest.get("name")):
            return False
        is_open = latest["status"] in UNFINISHED or not (latest.get("delivered") or "scheduled" in latest)
        return is_open and [[*self.request.assignments], self.only] in ([[], None], latest["fleet"]["asked"])

    def _report_if_busy(self) -> dict[str, Any] | None:
        status = self.desk.ask("status")
        run, night = status["run"], status.get("schedule", {}).get("current")
        if run and run["status"] in UNFINISHED:
            what = "check" if run.get("check") else "scheduled run" if "scheduled" in run else "run"
            self._say(f"No run was started: the {what} {run['id']} is training. fleet status shows how far it is.")
            return dict(run) | {"started": False, "busy": "training"}
        if night:
            self._say(f"No run was started: the schedule is {night['step']} its run {night['run']}.")
            return {"id": night["run"], "status": "busy", "started": False, "busy": "schedule"}
        return None

    def _resume(self) -> tuple[RunRecord, bool]:
        """Return the run's record from before the resume, and whether it had anything left to do."""
        status = self.desk.ask("status")
        # Ids begin with the time. If the latest run cannot be read, an older one must not be resumed instead.
        newest = max(status.get("unreadable", ()), default="")
        if not self.run and newest > (status["run"]["id"] if status["run"] else ""):
            raise unreadable(newest)
        record = server_run(self.at, self.desk, self.run)
        remote.check_destination(self.request.out or RUNS / record["id"], record["id"])
        self._warn_of_pins()
        with changing(self.at.crew, "train"):
            resumed = resubmit(self.desk, self.at.config, self.request, self.only, record, self.at.crew)
        self._say(f"Resuming run {record['id']}" if resumed else nothing_to_resume(record))
        return record, resumed

    def _warn_of_pins(self) -> None:
        fleet = self.at.config.fleet
        if any(map(fleet.is_pinned, self.at.devices)):
            for name, findings in pin_findings(fleet, states_at_start(self.at.crew), self.at.devices).items():
                for each in findings:
                    self._say(f"Warning: {name}: {each.message}. {each.hint}")

    def _say(self, text: str) -> None:
        self.at.output.console.print(text)
