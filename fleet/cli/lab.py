"""`fleet lab`."""

from typing import Annotated

import typer

from fleet.cli.apps import new_app
from fleet.cli.hosts import Narrator
from fleet.cli.options import AsJson, ConfigFile, Debug, FrameworkOption
from fleet.cli.output import Output
from fleet.config.document import Document
from fleet.config.load import DEFAULT_FILE, validate
from fleet.config.sections import Fleet
from fleet.hosts.pool import HostPool
from fleet.images.recipe import DEBIAN
from fleet.lab.boards import BOARDS, read_boards
from fleet.lab.lab import Lab
from meadow.frameworks import TENSORFLOW

app = new_app()

Boards = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KIND[=BASE]", help=f"A device: {', '.join(BOARDS)}. Can be repeated.", show_default="pi, pi, pc"
    ),
]


@app.callback()
def _help() -> None:
    """Start or remove a practice fleet of containers.

    Examples:
    $ fleet lab up
    $ fleet lab down
    """


@app.command()
def up(
    board: Boards = None,
    base: Annotated[str, typer.Option(metavar="IMAGE", help="The Debian base of every image.")] = DEBIAN,
    build_network: Annotated[
        str, typer.Option(metavar="NAME", help="Docker's network for builds: default or host.")
    ] = "default",
    config: ConfigFile = None,
    as_json: AsJson = False,
    debug: Debug = False,
    framework: FrameworkOption = TENSORFLOW,
) -> None:
    """Start a practice fleet, and write its fleet.yaml.

    The server and the devices are containers with real sshd and Docker.
    The devices get sample data.

    Examples:
    $ fleet lab up
    $ fleet lab up --board pi --board pc
    """
    with (output := Output(as_json, debug)).command(), HostPool(Fleet()) as pool, pool.this_machine.reporting():
        (boards, bases), file = read_boards(board or []), config or DEFAULT_FILE
        build = {"network": build_network, "bases": (bases := {"debian": base, **bases})}
        framework = validate(Document({"framework": framework, "build": build}), ()).fleet.framework
        (lab := Lab(file, pool.this_machine)).up(boards, bases, build_network, Narrator(output.console), framework)
        output.document = {"status": "done", "containers": {name: f"{lab.name}.{name}" for name in ("server", *boards)}}
        output.console.print(f"The server and {', '.join(boards)} are up, and in {file}. Next: fleet deploy")


@app.command()
def down(config: ConfigFile = None, as_json: AsJson = False, debug: Debug = False) -> None:
    """Remove the practice fleet, with the runs on its server.

    Example:
    $ fleet lab down
    """
    with (output := Output(as_json, debug)).command(), HostPool(Fleet()) as pool, pool.this_machine.reporting():
        stays = Lab(file := config or DEFAULT_FILE, pool.this_machine).down()
        output.document = {"status": "done"}
        output.console.print("The lab is gone." + (f" {file} stays, as it has your changes." if stays else ""))
