"""`fleet init`, `add` and `remove`."""

from pathlib import Path
from typing import Annotated

import typer

from fleet.cli.hosts import report, session
from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug, FrameworkOption
from fleet.cli.output import Output
from fleet.config.fleet_checks import ADDRESS_HINT
from fleet.config.load import DEFAULT_FILE
from fleet.config.starter import write_starter
from fleet.deploy.add import DEFAULT_DATA, Newcomers, add_devices
from fleet.deploy.remove import remove_devices
from meadow.frameworks import TENSORFLOW


def init(
    name: Annotated[str | None, typer.Option(help="The fleet's name.", show_default="the folder's name")] = None,
    server: Annotated[
        str | None, typer.Option(metavar="USER@HOST", help="The server's SSH login.", show_default="this machine")
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(help="The server's address, as the devices reach it.", show_default="found by fleet add"),
    ] = None,
    ssh_config: Annotated[Path | None, typer.Option(metavar="FILE", help="Use this in place of ~/.ssh/config.")] = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
    debug: Debug = False,
    framework: FrameworkOption = TENSORFLOW,
) -> None:
    """Write a commented fleet.yaml and a task.py.

    Examples:
    $ fleet init                              # this machine is the server
    $ fleet init --server ops@gpu-box.local
    """
    with (output := Output(as_json, debug)).command():
        files = [
            str(file) for file in write_starter(config or DEFAULT_FILE, name, server, address, ssh_config, framework)
        ]
        output.document = {"status": "done", "files": files}
        output.console.print(f"Wrote {' and '.join(files)}. Next: fleet add USER@HOST --data PATH")


def add(
    logins: Annotated[
        list[str], typer.Argument(metavar="USER@HOST...", help="The devices, as you would give them to ssh.")
    ],
    data: Annotated[str, typer.Option(metavar="PATH", help="The data's path on each device.")] = DEFAULT_DATA,
    name: Annotated[
        str | None, typer.Option(help="The name, when adding one device.", show_default="from HOST")
    ] = None,
    tag: Annotated[list[str] | None, typer.Option(help="A tag for --only. Can be repeated.")] = None,
    image: Annotated[
        str | None, typer.Option(metavar="KIND", help="The image: cpu, cuda or jetson.", show_default="by board")
    ] = None,
    base: Annotated[str | None, typer.Option(metavar="IMAGE", help="Your own base image, with the framework.")] = None,
    role: Annotated[
        str | None,
        typer.Option("--role", metavar="ROLE", help="The role: train, light or evaluate.", show_default="by memory"),
    ] = None,
    install_key: Annotated[bool, typer.Option("--install-key", help="Put your public SSH key on each device.")] = False,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Inspect devices over SSH, and add them to fleet.yaml.

    Example:
    $ fleet add jetson@nano-1.local pi@pi-1.local --data /data/cam
    """
    with session(config, assignments, None, as_json, debug) as at:
        given = {"data": data, "tags": tag, "role": role, "image": image, "base": base}
        newcomers = Newcomers(logins, name, {key: value for key, value in given.items() if value}, install_key)
        results, address = add_devices(at.crew, config or DEFAULT_FILE, newcomers)
        report(at.output, results)
        if address:
            at.output.console.print(f"The devices will dial the server at {address}. That is server.address.")
        elif at.config.fleet.server.address is None and at.output.status == 0:
            at.output.console.print(f"No lasting address of the server was found. {ADDRESS_HINT}")
        if at.output.status == 0:
            at.output.console.print("Next: fleet deploy")


def remove(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The devices' names in fleet.yaml.")],
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Revoke devices' keys, and take them out of fleet.yaml.

    This works even while a device is offline.

    Example:
    $ fleet remove pi-1
    """
    with session(config, assignments, None, as_json, debug) as at:
        report(at.output, remove_devices(at.crew, config or DEFAULT_FILE, list(dict.fromkeys(names))))
