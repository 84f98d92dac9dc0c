"""`fleet train`, `stop`, `runs` and `pull`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from fleet.cli.ending import afterword, last_lines
from fleet.cli.hosts import Session, report, session
from fleet.cli.live_text import live_lines
from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug, Only, Out, StartFrom
from fleet.cli.output import shown
from fleet.cli.progress import ProgressView, run_text, runs_table
from fleet.cli.starting import Starter, server_run
from fleet.config.run_request import RUNS, Request
from fleet.exec_rpc import Program, running_desk
from fleet.local.run_names import check_name
from fleet.remote import runs as remote
from fleet.remote.live import live_summary
from meadow.errors import InputError, MeadowError
from meadow.rounds.new_data import NO_NEW_DATA
from meadow.runs.record import UNFINISHED

RunId = Annotated[
    str | None, typer.Argument(metavar="[RUN]", help="A run's id or name, or live.", show_default="the latest")
]


def train(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="The run to resume.", show_default="the latest")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Try one step on every device, and report each.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Start a run, unless one is training, and return.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Resume a run that has ended.")] = False,
    start_from: StartFrom = None,
    out: Out = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="A name to use in place of the run's id.")
    ] = None,
) -> None:
    """Start a run on the server, and follow its progress.

    If a run is already training, this attaches to it.

    Examples:
    $ fleet train --check   # one step on every device
    $ fleet train --set training.rounds=20
    $ fleet train --detach --name wider --from live
    $ fleet train --resume
    """
    request = Request(config, assignments or (), None, out, resume, start_from)
    with session(config, assignments, only, as_json, debug) as at:
        if (run and not resume) or (resume and (start_from or check)) or (check and detach):
            hint = "RUN needs --resume, which takes neither --from nor --check. --check takes no --detach."
            raise InputError("these options do not go together", hint)
        if name is not None and (resume or check):
            raise InputError("--name is for a new run", "Leave it out, or leave out --resume and --check.")
        if not at.devices:
            raise InputError("there is no device to train on", "Add one with fleet add, or check --only.")
        if name is not None:
            check_name(name)
        desk = running_desk(at.crew)
        starter = Starter(at, desk, request, at.devices if only else None, name, run)
        if check:
            _check(at, desk, starter.start(check=True))
        elif detach:
            at.output.document = starter.detach()
        else:
            run_id, position = starter.start_or_attach()
            at.output.document = desk.ask("record", run_id=run_id)
            with _explaining_a_skip(at, desk, run_id):
                _follow_to_end(at, desk, run_id, position, out or RUNS / run_id)


@contextmanager
def _explaining_a_skip(at: Session, desk: Program, run_id: str) -> Iterator[None]:
    """The server deletes a scheduled run that finds no new data, even while someone follows it."""
    try:
        yield
    except MeadowError as error:
        is_scheduled, is_lost = "scheduled" in at.output.document, error.code in ("input", "docker")
        if is_scheduled and is_lost and all(each["id"] != run_id for each in desk.ask("runs")):
            at.output.afterword = ""
            problem = f"the schedule skipped its run {run_id}, since no device has new data"
            raise MeadowError(problem, "Run fleet train again to start a run of your own.", NO_NEW_DATA) from None
        raise


def _follow_to_end(at: Session, desk: Program, run_id: str, position: list[Any], folder: Path) -> None:
    output = at.output
    output.afterword = "The run carries on without you. fleet train attaches again, and fleet stop ends it."
    settings = desk.ask("record", run_id=run_id)["settings"]
    with ProgressView(settings["rounds"], output.console, bool(settings.get("privacy"))) as view:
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
    """List the server's runs, oldest first, and the live model.

    Example:
    $ fleet runs
    """
    with session(config, assignments, None, as_json, debug) as at:
        desk = running_desk(at.crew)
        records, status = desk.ask("runs"), desk.ask("status")
        live = live_summary(at.crew, desk, status)
        at.output.document = {"status": "done", "runs": records, "live": live}
        table = runs_table(records, live["model"] and live["model"]["run"])
        lines = table or ["There are no runs. Start one with fleet train."]
        at.output.console.print("\n".join([*lines, "", *live_lines(live, at.devices, "live" in status)]))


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
        run_id = server_run(at, desk, run)["id"]
        folder = remote.pull(desk, run_id, out or RUNS / run_id)
        at.output.document = dict(record := folder.read())
        if record["status"] not in UNFINISHED:
            desk.ask("delivered", run_id=run_id)
        at.output.console.print(f"Run {run_text(record)}\nIt is in {shown(folder.path)}")
