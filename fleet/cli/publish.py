"""`fleet publish`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from fleet.cli.hosts import report, session
from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug, Only
from fleet.deploy.guard import changing
from fleet.publish import publish as publishing
from fleet.publish.packages import Packages
from fleet.results.find import find_run
from meadow.errors import InputError


def publish(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run's id or folder.", show_default="the latest")
    ] = None,
    back: Annotated[bool, typer.Option("--back", help="Go back to the previous version.")] = False,
    form: Annotated[
        str | None, typer.Option("--format", metavar="NAME", help="litert or savedmodel.", show_default="by board")
    ] = None,
    round: Annotated[str, typer.Option("--round", metavar="ROUND", help="final, best or a kept round.")] = "final",
    quantize: Annotated[str | None, typer.Option(metavar="TYPE", help="float16 or int8, for litert.")] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
    shared: Annotated[
        bool, typer.Option("--shared", help="Give no device its personal model or its own threshold.")
    ] = False,
) -> None:
    """Install a run's model on the devices.

    Each device checks the model before it becomes the current one.
    A device that has a personal model converts that one itself.

    Examples:
    $ fleet publish          # the latest run's final model
    $ fleet publish --back   # the previous version
    """
    with session(config, assignments, only, as_json, debug) as at:
        if back and (run or form or quantize or shared or round != "final"):
            raise InputError("--back takes no run, format, round or --shared", "Leave them out, or leave out --back.")
        if form not in (None, *publishing.FORMATS) or (quantize and form == "savedmodel"):
            hint = "Use litert, or savedmodel without --quantize. fleet export writes the other formats."
            raise InputError(f"--format {form}: the devices cannot check that", hint)
        if not at.devices:
            raise InputError("there is no device to publish to", "Add one with fleet add, or check --only.")
        folder = None if back else find_run(run, config)
        with changing(at.crew, "publish"), tempfile.TemporaryDirectory() as scratch:
            if folder is None:
                report(at.output, publishing.go_back(at.crew, at.devices))
                return
            which = int(round) if round.isdecimal() else round
            packages = Packages(at.crew, folder, which, quantize, Path(scratch), at.output.console.print)
            form = "litert" if quantize else form
            report(at.output, publishing.publish(at.crew, at.devices, packages, form, shared))
