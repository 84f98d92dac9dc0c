"""`fleet data`."""

from typing import Annotated

import typer

from fleet.cli.hosts import report, session
from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug, Only
from fleet.local.job import data_path
from fleet.remote.data_push import push_data
from meadow.errors import InputError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Work with data sets.")


@app.command()
def push(
    source: Annotated[str, typer.Argument(metavar="PATH", help="A file or a folder on this machine, or `sample`.")],
    split: Annotated[bool, typer.Option("--split", help="Divide it among the devices.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Write over files of the same name.")] = False,
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Copy a data set to each device's `data`."""
    with session(config, assignments, only, as_json, debug) as at:
        if not at.devices:
            raise InputError("there is no device to copy to", "Add one with fleet add, or check --only.")
        if lacking := [name for name in at.devices if at.config.fleet.devices[name].data is None]:
            raise at.config.mistake(("devices", lacking[0]), f"{lacking[0]} has no data", "Add its path there.")
        report(at.output, push_data(at.crew, at.devices, data_path(source), split, replace, at.narrator))
