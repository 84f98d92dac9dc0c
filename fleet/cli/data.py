"""`fleet data`."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from fleet.cli.apps import Command, new_app
from fleet.cli.census import census_lines
from fleet.cli.hosts import record_results, report, results_text, session
from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug, Only
from fleet.cli.output import Output, shown
from fleet.config.load import load_config
from fleet.config.run_request import DEFAULT_DEVICES, data_path
from fleet.local.data_files import opened, write_shares
from fleet.remote.data_census import count_on_devices
from fleet.remote.data_push import push_data
from meadow.data.census import guesses, holding, summarise
from meadow.data.dataset import Dataset
from meadow.data.overview import Overview, fleet_lines
from meadow.data.partition import divide, each_user, training_users
from meadow.errors import InputError
from meadow.runs.folder import device_names
from meadow.settings import Training
from meadow.text import list_names, printable

app = new_app()

PATH_HELP = "A file or a folder on this machine, or `sample`."
Source = Annotated[str, typer.Argument(metavar="PATH", help=PATH_HELP)]


@app.callback()
def _help() -> None:
    """Inspect a data set, split it, or copy it to the devices.

    Examples:
    $ fleet data inspect sample
    $ fleet data push sample --split
    """


@app.command(cls=Command)
def inspect(
    source: Annotated[
        str | None, typer.Argument(metavar="[PATH]", help=PATH_HELP, show_default="each device's data")
    ] = None,
    devices: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Show how training.partition divides PATH among N devices.")
    ] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Show a data set's columns, files, samples and labels.

    Examples:
    $ fleet data inspect sample
    $ fleet data inspect logs.csv --devices 5   # preview the partition
    $ fleet data inspect                        # the data on each device
    """
    if source is None and devices is None:
        _inspect_the_fleet(config, assignments, only, as_json, debug)
    with (output := Output(as_json, debug)).command():
        settings = load_config(config, assignments or ()).fleet.training
        if only:
            raise InputError("--only is for the fleet's devices", "Leave it out, or leave out PATH and --devices.")
        path = data_path(source or settings.data)
        with _reading(path, settings, output) as whole:
            if devices:
                names = device_names(devices)
                shares = dict(
                    zip(names, divide(whole, list(map(Path, names)), settings.partition, settings.seed), strict=True)
                )
            else:
                shares = each_user(whole) or {path.name or str(path): whole}
            _show(output, {name: holding(share, _target(settings, output)) for name, share in shares.items()})


@app.command(cls=Command)
def split(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the shares.")] = Path("shares"),
    devices: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="How many devices.", show_default="the fleet's; else one for each user, or 3"
        ),
    ] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Divide a data set into a folder for each device.

    The setting training.partition decides which device gets which examples.

    Example:
    $ fleet data split photos --devices 3 --out shares
    """
    with (output := Output(as_json, debug)).command():
        fleet, path = load_config(config, assignments or ()).fleet, data_path(source)
        settings, draft = fleet.training, out.absolute().with_name(f".{out.absolute().name}.draft")
        if out.is_file() or (out.exists() and any(out.iterdir())):
            raise InputError(f"{out} exists, and is not an empty folder", "Give --out a new one.")
        if path.resolve() in out.resolve().parents:
            raise InputError(f"{out} is inside the data", "Give --out a folder elsewhere.")
        with _reading(path, settings, output, use_loader=False) as whole:
            usual = len(training_users(whole)) if settings.partition.scheme == "natural" else DEFAULT_DEVICES
            names = list(fleet.devices) if fleet.devices and not devices else device_names(devices or usual)
            try:
                shutil.rmtree(draft, ignore_errors=True)
                shares = write_shares(whole, path, draft, names, settings)
                draft.replace(out)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            _show(output, {share.folder.name: holding(share, _target(settings, output)) for share in shares})
        output.document["folder"] = str(out.absolute())
        output.console.print(f"\nThe shares are in {shown(out.absolute())}")


@app.command(cls=Command)
def push(
    source: Source,
    split: Annotated[
        bool, typer.Option("--split", help="Divide the data among the devices, by training.partition.")
    ] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite files of the same name.")] = False,
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Copy a data set to each device's data folder.

    Examples:
    $ fleet data push sample --split        # a share for each device
    $ fleet data push photos --only pi-1    # all of it, to one device
    """
    with session(config, assignments, only, as_json, debug) as at:
        if not at.devices:
            raise InputError("there is no device to copy to", "Add one with fleet add, or check --only.")
        if lacking := [name for name in at.devices if at.config.fleet.devices[name].data is None]:
            raise at.config.mistake(("devices", lacking[0]), f"{lacking[0]} has no data", "Add its path there.")
        path, settings = data_path(source), at.config.fleet.training
        if not split:
            report(at.output, push_data(at.crew, dict.fromkeys(at.devices, path), replace, at.narrator))
            return
        with _reading(path, settings, at.output, use_loader=False) as whole:
            shares = write_shares(whole, path, whole.folder / "shares", at.devices, settings)
            report(
                at.output, push_data(at.crew, {each.folder.name: each.folder for each in shares}, replace, at.narrator)
            )


def _inspect_the_fleet(config: Path | None, assignments: Assignments, only: Only, as_json: bool, debug: bool) -> None:
    with session(config, assignments, only, as_json, debug) as at:
        if not at.devices:
            raise InputError("there is no device to ask", "Name a PATH, or add a device with fleet add.")
        results = count_on_devices(at.crew, at.devices, at.narrator)
        if holdings := {name: result.details for name, result in results.items() if not result.error}:
            overviews = {name: (Overview.model_validate(each), each["samples"]) for name, each in holdings.items()}
            at.output.console.print("\n".join([*fleet_lines(overviews), *_notes(holdings), ""]))
            _show(at.output, holdings)
        record_results(at.output, results)
        if remarkable := {name: result for name, result in results.items() if result.error or result.lines}:
            at.output.console.print(results_text(remarkable))


def _notes(holdings: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Yield what the devices say of their job, and name the devices where not all say the same."""
    saying: dict[str, list[str]] = {}
    for name, each in holdings.items():
        for note in each.get("notes", ()):
            saying.setdefault(printable(note), []).append(name)
    for note, names in saying.items():
        yield note if len(names) == len(holdings) else f"{list_names(names)}: {note}"


@contextmanager
def _reading(path: Path, settings: Training, output: Output, use_loader: bool = True) -> Iterator[Dataset]:
    columns = TextColumn("Reading"), BarColumn(), TaskProgressColumn()
    with Progress(*columns, console=output.console, transient=True, disable=not output.console.is_terminal) as bar:
        task = bar.add_task("", total=1)
        with opened(path, settings, lambda done: bar.update(task, completed=done), use_loader) as whole:
            bar.live.stop()
            output.document["findings"] = whole.findings.model_dump()
            output.document |= (guessed := guesses(whole, settings.target))
            for line in (*whole.overview.lines(), *guessed["notes"], *guessed["warnings"], *whole.findings.lines(), ""):
                output.console.print(line)
            yield whole


def _target(settings: Training, output: Output) -> str:
    """Return the target setting for a share. The whole data set decides what kind its target is."""
    kind: str = output.document["target"]
    return kind if kind in ("values", "labels") else settings.target


def _show(output: Output, holdings: Mapping[str, Mapping[str, Any]]) -> None:
    summary = summarise(holdings)
    output.document |= {"status": "done", **summary, "devices": holdings}
    kinds: dict[str, Any] = {key: output.document[key] for key in ("target", "targets") if key in output.document}
    output.console.print("\n".join(census_lines(summary, {name: {**kinds, **each} for name, each in holdings.items()})))
