"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The config file.", show_default="fleet.yaml")
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. Can be repeated.")
]
Only = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Only the devices with this name or tag. Can be repeated.")
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The run's folder.", show_default="runs/<id>")]
StartFrom = Annotated[
    str | None, typer.Option("--from", metavar="RUN", help="Start from the weights of a run, a file, or live.")
]
Metric = Annotated[
    str | None, typer.Option("--metric", metavar="NAME", help="The metric to compare by.", show_default="by the job")
]
DuringRun = Annotated[bool, typer.Option("--during-run", help="Go ahead even if a run is training.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else, on standard output.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show tracebacks.")]
FrameworkOption = Annotated[str, typer.Option("--framework", metavar="NAME", help="tensorflow or pytorch.")]
