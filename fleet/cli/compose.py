"""The entry point of compose.yaml's server: `python -m fleet.cli.compose`."""

from pathlib import Path

from fleet.cli.apps import new_app
from fleet.cli.local import Resume, train_and_show
from fleet.cli.options import Assignments, ConfigFile, Debug, Out, StartFrom
from fleet.cli.output import Output
from fleet.config.run_request import RUNS, Request
from fleet.local.checkout_owner import become_owner
from meadow.process.offline import stay_offline

app = new_app()


@app.command()
def compose(
    config: ConfigFile = None,
    assignments: Assignments = None,
    out: Out = None,
    resume: Resume = False,
    start_from: StartFrom = None,
    debug: Debug = False,
) -> None:
    """Train the current folder's job with compose.yaml's devices.

    Compose runs this in the server's container, with MEADOW_ARGS as its options.

    Example:
    $ MEADOW_ARGS="--set training.rounds=3" docker compose up
    """
    request, output = Request(config, assignments or (), None, out, resume, start_from), Output(debug=debug)
    with output.command():
        stay_offline()
        from fleet.local.compose import SHARED, STATE, train_under_compose
        from fleet.local.compose_framework import compose_command, for_this_image, image_framework

        become_owner(Path.cwd(), RUNS, (STATE, SHARED))
        how_to_resume = compose_command(image_framework(), 'MEADOW_ARGS="--resume --out {}" ')
        train_and_show(for_this_image(request), train_under_compose, output, how_to_resume)


if __name__ == "__main__":
    app()
