"""The entry point of compose.yaml's server: `python -m fleet.cli.compose`."""

from pathlib import Path

import typer

from fleet.cli.local import Resume, train_and_show
from fleet.cli.options import Assignments, ConfigFile, Debug, Out, StartFrom
from fleet.cli.output import Output
from fleet.config.run_request import RUNS, Request
from fleet.local.checkout_owner import become_owner
from meadow.process.offline import stay_offline

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def compose(
    config: ConfigFile = None,
    assignments: Assignments = None,
    out: Out = None,
    resume: Resume = False,
    start_from: StartFrom = None,
    debug: Debug = False,
) -> None:
    """Train the job of the current folder with the devices of compose.yaml."""
    request, output = Request(config, assignments or (), None, out, resume, start_from), Output(debug=debug)
    with output.command():
        stay_offline()
        from fleet.local.compose import SHARED, STATE, train_under_compose

        become_owner(Path.cwd(), RUNS, (STATE, SHARED))
        train_and_show(request, train_under_compose, output, 'MEADOW_ARGS="--resume --out {}" docker compose up')


if __name__ == "__main__":
    app()
