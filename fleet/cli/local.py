"""`fleet local`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug, Out, StartFrom
from fleet.cli.output import Output, shown
from fleet.cli.progress import ProgressView, result_text
from fleet.local.job import Request, require_tensorflow
from meadow.server.follow import Follower
from meadow.server.run_folder import RunFolder

Trains = Callable[[RunFolder, Callable[[], None]], None]

Resume = Annotated[bool, typer.Option("--resume", help="Carry on the run in --out, or else the latest in runs/.")]


def local(
    config: ConfigFile = None,
    assignments: Assignments = None,
    devices: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many devices.  [default: 3]")] = None,
    out: Out = None,
    resume: Resume = False,
    start_from: StartFrom = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Train on this machine, with a real server and a real node for each device."""
    request, output = Request(config, assignments or (), devices, out, resume, start_from), Output(as_json, debug)
    with output.command():
        require_tensorflow()
        from fleet.local.session import train_locally  # Flower takes a second to import

        train_and_show(request, train_locally, output, "fleet local --resume --out {}")


def train_and_show(request: Request, train: Trains, output: Output, how_to_resume: str) -> None:
    from fleet.local.session import opened

    run = None
    try:
        with opened(request) as run:
            if run.read()["status"] == "completed":
                output.console.print("The run is complete. To extend it, raise training.rounds.")
            else:
                output.console.print(_heading(run))
                follower = Follower(run)
                with ProgressView(run.settings().rounds, output.console) as view:
                    train(run, lambda: view.show(follower.news()))
    finally:
        if run is not None and run.record.exists():
            output.document = run.read()
            folder = shlex.quote(shown(run.path))
            output.afterword = f"Logs are in {shown(run.logs)}. To carry on: {how_to_resume.format(folder)}"
    output.console.print(result_text(run.read()))
    output.console.print(f"The model is in {shown(run.model)}")


def _heading(run: RunFolder) -> str:
    record, settings = run.read(), run.settings()
    job = f"{Path(settings.model).name} on {Path(settings.data).name}, {record['local']['devices']} device(s)"
    done = record["rounds_completed"]
    return f"Training {job}, " + (f"rounds {done + 1} to {settings.rounds}" if done else f"{settings.rounds} round(s)")
