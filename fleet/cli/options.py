"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="The config.  [default: fleet.yaml]")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in training.rounds=3.")
]
Only = Annotated[list[str] | None, typer.Option(metavar="NAME_OR_TAG", help="Only these devices. Can be repeated.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The run's folder.  [default: runs/<id>]")]
StartFrom = Annotated[
    str | None, typer.Option("--from", metavar="RUN_OR_FILE", help="Start a new run from earlier weights.")
]
DuringRun = Annotated[bool, typer.Option("--during-run", help="Go ahead although a run is training.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else, on standard output.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show tracebacks.")]
