"""The `fleet` command."""

from importlib.metadata import version
from typing import Annotated

import typer

from fleet.cli import data, deploy, export, inventory, lab, local, publish, report, selftest, train, watch
from meadow.process.offline import stay_offline
from meadow.version import VERSION

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(local.local, local.simulate, inventory.init, inventory.add, inventory.remove),
    *(deploy.build, deploy.plan, deploy.deploy, deploy.rollback, deploy.down),
    *(train.train, train.stop, train.runs, train.pull, watch.status, watch.logs, watch.doctor, selftest.selftest),
):
    app.command()(command)
app.command("report")(report.report_command)
for use in (export.export, export.predict, publish.publish):
    app.command()(use)
app.add_typer(data.app, name="data")
app.add_typer(lab.app, name="lab")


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
    """Meadow: federated learning for fleets of Jetsons, Raspberry Pis and PCs."""


def main() -> None:
    stay_offline()
    app(prog_name="fleet")
