"""`fleet train`, `stop`, `runs` and `pull`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fleet.cli.ending import afterword, last_lines
from fleet.cli.hosts import Session, report, session
from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug, Only, Out, StartFrom
from fleet.cli.output import shown
from fleet.cli.progress import ProgressView, run_text, runs_table
from fleet.config.resuming import nothing_to_resume
from fleet.config.run_request import RUNS, Request
from fleet.deploy.guard import changing
from fleet.exec_rpc import Program, running_desk
from fleet.remote import runs as remote
from fleet.remote.submit import resubmit, submit
from meadow.errors import InputError, MeadowError
from meadow.runs.folder import unreadable
from meadow.runs.record import UNFINISHED

RunId = Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's id.", show_default="the latest")]


def train(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="The run's id, for --resume.", show_default="the latest")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Try one step on every device, and report each.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Start the run, and do not follow it.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Resume a run that has ended.")] = False,
    start_from: StartFrom = None,
    out: Out = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Start a run on the server, and follow its progress.

    If a run is already training, this attaches to it.

    Examples:
    $ fleet train --check   # one step on every device
    $ fleet train --set training.rounds=20
    $ fleet train --resume
    """
    request = Request(config, assignments or (), None, out, resume, start_from)
    with session(config, assignments, only, as_json, debug) as at:
        if (run and not resume) or (resume and (start_from or check)) or (check and detach):
            hint = "RUN needs --resume, which takes neither --from nor --check. --check takes no --detach."
            raise InputError("these options do not go together", hint)
        if not at.devices:
            raise InputError("there is no device to train on", "Add one with fleet add, or check --only.")
        desk, chosen = running_desk(at.crew), at.devices if only else None
        if check:
            with changing(at.crew, "train"):
                run_id = submit(desk, at.config, request, chosen, check=True)
            _check(at, desk, run_id)
            return
        run_id, position = _start_or_attach(at, desk, request, run, chosen)
        at.output.document = desk.ask("record", run_id=run_id) if as_json else {}
        if detach:
            at.output.console.print("fleet train attaches to it, and fleet stop ends it.")
        else:
            _follow_to_end(at, desk, run_id, position, out or RUNS / run_id)


def _start_or_attach(
    at: Session, desk: Program, request: Request, run: str | None, only: list[str] | None
) -> tuple[str, list[Any]]:
    """Start, resume or attach to a run. Return its id, and the position to follow it from."""
    say, status = at.output.console.print, desk.ask("status")
    latest = status["run"]
    if latest and not latest.get("check") and not (request.resume or request.start_from):
        is_training, asked = latest["status"] in UNFINISHED, [[*request.assignments], only]
        # Repeating the command attaches to the run, even to one that ended while nobody was following it.
        if (is_training or not latest.get("delivered")) and asked in ([[], None], latest["fleet"]["asked"]):
            say(f"Attaching to run {latest['id']}" if is_training else f"Run {latest['id']} ended while you were away")
            return latest["id"], [0, 0]
    if request.resume:
        # Ids begin with the time. If the latest run cannot be read, an older one must not be resumed instead.
        if not run and (newest := max(status.get("unreadable", ()), default="")) > (latest["id"] if latest else ""):
            raise unreadable(newest)
        record = remote.find_run(desk, run)
        remote.check_destination(request.out or RUNS / record["id"], record["id"])
        with changing(at.crew, "train"):
            resumed = resubmit(desk, at.config, request, only, record)
        say(f"Resuming run {record['id']}" if resumed else nothing_to_resume(record))
        return record["id"], [record["rounds_completed"], None]
    if request.out:
        remote.check_destination(request.out, None)
    with changing(at.crew, "train"):  # a deploy under way would restart the run's containers
        run_id = submit(desk, at.config, request, only, check=False)
    say(f"Started run {run_id}")
    return run_id, [0, 0]


def _follow_to_end(at: Session, desk: Program, run_id: str, position: list[Any], folder: Path) -> None:
    output = at.output
    output.afterword = "The run carries on without you. fleet train attaches again, and fleet stop ends it."
    with ProgressView(desk.ask("record", run_id=run_id)["settings"]["rounds"], output.console) as view:
        for news in remote.follow(desk, run_id, position, output.console.print):
            view.show(news)
    output.afterword = f"The run has ended. fleet pull {run_id} copies it here."
    run = remote.pull(desk, run_id, folder)
    desk.ask("delivered", run_id=run_id)
    output.document = dict(record := run.read())
    output.afterword = afterword(run, record, "fleet train --resume")
    if record["error"]:
        raise MeadowError(**record["error"])
    if record["status"] == "stopped":
        output.status = 1
        output.console.print(f"The run was stopped. {output.afterword}")
    else:
        for line in last_lines(run):
            output.console.print(line)


def _check(at: Session, desk: Program, run_id: str) -> None:
    lines = []
    with ProgressView(1, at.output.console) as view:
        for news in remote.follow(desk, run_id, [0, 0], at.output.console.print):
            lines += news["rounds"]
            view.show(news | {"rounds": []})
    record = desk.ask("record", run_id=run_id)
    report(at.output, remote.check_results(record, lines, at.devices))
    if record["error"] and not record["error"].get("devices"):
        raise MeadowError(**record["error"])


def stop(
    config: ConfigFile = None, assignments: Assignments = None, as_json: AsJson = False, debug: Debug = False
) -> None:
    """Stop the run that is training. It can be resumed.

    Example:
    $ fleet stop
    """
    with session(config, assignments, None, as_json, debug) as at:
        desk = running_desk(at.crew)
        if (record := desk.ask("status")["run"]) and record["status"] in UNFINISHED:
            at.output.document = record = desk.ask("stop", run_id=record["id"])
            at.output.console.print(f"Run {run_text(record)}\nTo carry on: fleet train --resume")
        else:
            at.output.document = {"status": "idle"}
            at.output.console.print("No run is training.")


def runs(
    config: ConfigFile = None, assignments: Assignments = None, as_json: AsJson = False, debug: Debug = False
) -> None:
    """List the runs on the server, oldest first.

    Example:
    $ fleet runs
    """
    with session(config, assignments, None, as_json, debug) as at:
        records = running_desk(at.crew).ask("runs")
        at.output.document = {"status": "done", "runs": records}
        at.output.console.print("\n".join(runs_table(records)) or "There are no runs. Start one with fleet train.")


def pull(
    run: RunId = None,
    out: Out = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Copy a run's folder from the server.

    Example:
    $ fleet pull --out runs/first
    """
    with session(config, assignments, None, as_json, debug) as at:
        desk = running_desk(at.crew)
        run_id = remote.find_run(desk, run)["id"]
        folder = remote.pull(desk, run_id, out or RUNS / run_id)
        at.output.document = dict(record := folder.read())
        if record["status"] not in UNFINISHED:
            desk.ask("delivered", run_id=run_id)
        at.output.console.print(f"Run {run_text(record)}\nIt is in {shown(folder.path)}")
