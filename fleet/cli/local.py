"""`fleet local` and `fleet simulate`."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fleet.cli.ending import afterword, last_lines
from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug, Out, StartFrom
from fleet.cli.output import Output, shown
from fleet.cli.progress import ProgressView
from fleet.config.resuming import nothing_to_resume
from fleet.config.run_request import Request
from meadow.runs.folder import RunFolder
from meadow.runs.follow import Follower
from meadow.settings import AUTO

Trains = Callable[[RunFolder, Callable[[], None]], None]

Resume = Annotated[bool, typer.Option("--resume", help="Resume the run in --out, or else the latest in runs/.")]
Centralized = Annotated[bool, typer.Option("--centralized", help="Train on all the data in one place, as a baseline.")]


def local(
    config: ConfigFile = None,
    assignments: Assignments = None,
    devices: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many devices.", show_default="3")] = None,
    out: Out = None,
    resume: Resume = False,
    start_from: StartFrom = None,
    centralized: Centralized = False,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    r"""Train on this machine, with a real server and real nodes.

    Each device is a process of its own. This needs Meadow's \[local] extra,
    or \[pytorch] for a PyTorch model.

    Examples:
    $ fleet local
    $ fleet local --devices 2 --set training.rounds=3
    $ fleet local --resume
    """
    request = Request(config, assignments or (), devices, out, resume, start_from, centralized)
    with (output := Output(as_json, debug)).command():
        from fleet.local.session import train_locally  # Flower takes a second to import

        train_and_show(_with_start(request), train_locally, output, "fleet local --resume --out {}")


def simulate(
    config: ConfigFile = None,
    assignments: Assignments = None,
    devices: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="How many devices.", show_default="3, or each user of a natural partition"
        ),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many trainer processes.", show_default="one per core, up to 4"),
    ] = None,
    ray_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", envvar="RAY_ADDRESS", help="Use this Ray cluster.")
    ] = None,
    out: Out = None,
    resume: Resume = False,
    start_from: StartFrom = None,
    centralized: Centralized = False,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    r"""Train many simulated devices on this machine.

    The devices share a few trainers. This needs Meadow's \[simulate] extra,
    or \[pytorch,ray] for a PyTorch model.

    Example:
    $ fleet simulate --devices 100 --set training.fraction=0.1
    """
    cluster = None if ray_address == "local" else ray_address
    options = config, assignments or (), devices, out, resume, start_from, centralized
    request = Request(*options, simulated=True, on_cluster=bool(cluster))
    with (output := Output(as_json, debug)).command():
        from fleet.local import simulation

        train = partial(simulation.simulate, workers=workers, ray_address=cluster)
        train_and_show(_with_start(request), train, output, "fleet simulate --resume --out {}")


def _with_start(request: Request) -> Request:
    """Fetch `--from` from the fleet's server, if it is there."""
    from fleet.results.find import find_start  # Compose imports this module in an image that has no SSH library

    return request if request.resume else replace(request, start_from=find_start(request.start_from, request.config))


def train_and_show(request: Request, train: Trains, output: Output, how_to_resume: str) -> None:
    from fleet.local.session import opened

    run = None
    try:
        with opened(request) as run:
            if run.read()["status"] == "completed":
                output.console.print(nothing_to_resume(run.read()))
            else:
                output.console.print(_heading(run))
                follower = Follower(run)
                with ProgressView(run.settings().rounds, output.console, bool(run.settings().privacy)) as view:
                    train(run, lambda: view.show(follower.news()))
    finally:
        if run is not None and run.record.exists():
            output.document = dict(run.read())
            folder = shlex.quote(shown(run.path))
            output.afterword = afterword(run, output.document, how_to_resume.format(folder))
    for line in last_lines(run):
        output.console.print(line)


def _heading(run: RunFolder) -> str:
    record, settings = run.read(), run.settings()
    count = record["local"]["devices"]
    devices = (
        "centralized" if record.get("centralized") else f"{count} device(s)" if count else "a device for each user"
    )
    model = "a built-in model" if settings.model == AUTO else Path(settings.model).name
    job, done = f"{model} on {Path(settings.data).name}, {devices}", record["rounds_completed"]
    if done == settings.rounds or (record.get("stopped_early") and settings.patience):
        return f"Resuming {job}, after round {done}"
    return f"Training {job}, " + (f"rounds {done + 1} to {settings.rounds}" if done else f"{settings.rounds} round(s)")
