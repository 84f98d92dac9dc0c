"""The `fleet` command."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from fleet.cli import (
    backup,
    dashboard,
    data,
    deploy,
    evaluate,
    export,
    import_weights,
    inventory,
    lab,
    ledger,
    local,
    publish,
    report,
    schedule,
    selftest,
    train,
    watch,
)
from fleet.cli.apps import Command, new_app
from meadow.process.offline import stay_offline
from meadow.version import VERSION

# The help's groups, in the order that a newcomer needs them.
GROUPS: dict[str, list[Callable[..., None]]] = {
    "Try it on this machine": [local.local, local.simulate],
    "Set up a fleet": [inventory.init, inventory.add, deploy.plan, deploy.deploy, selftest.selftest],
    "Train on the fleet": [
        train.train,
        schedule.schedule,
        train.stop,
        train.runs,
        train.pull,
        import_weights.import_command,
    ],
    "Use the results": [report.report_command, export.export, export.predict, evaluate.evaluate, publish.publish],
    "Monitor the fleet": [watch.status, dashboard.dashboard, watch.logs, watch.doctor, ledger.ledger],
    "Maintain the fleet": [
        *(backup.backup, backup.restore, backup.prune),
        *(deploy.build, deploy.rollback, inventory.remove, deploy.down),
    ],
}

app = new_app()
for group, commands in GROUPS.items():
    for command in commands:
        app.command(command.__name__.removesuffix("_command"), cls=Command, rich_help_panel=group)(command)
app.add_typer(lab.app, name="lab", rich_help_panel="Try it on this machine")
app.add_typer(data.app, name="data", rich_help_panel="Set up a fleet")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"Meadow {VERSION}, on Flower {version('flwr')}")
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Meadow: federated learning for fleets of Jetsons, Raspberry Pis and PCs.

    Examples:
    $ fleet local          # train on sample data, with no set-up
    $ fleet local --help   # a command's options and examples
    """


def main() -> None:
    stay_offline()
    app(prog_name="fleet")
