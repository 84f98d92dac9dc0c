"""`fleet build`, `plan`, `deploy`, `rollback` and `down`."""

from pathlib import Path
from typing import Annotated

import typer

from fleet.cli.hosts import Narrator, report, session
from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug, DuringRun, Only
from fleet.cli.output import Output
from fleet.config.fleet_checks import check_deployable
from fleet.config.load import load_config
from fleet.config.signed_images import check_image_sources
from fleet.deploy import remove, rollout
from fleet.deploy.rollback import roll_back
from fleet.deploy.separate_server import require_separate_server
from fleet.hosts.pool import HostPool
from fleet.images.builder import build_host, build_images
from fleet.images.context import image_name
from fleet.images.recipe import NAMED_FOR_PYTORCH, named_recipe

Images = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help=f"Build this image without inspecting the hosts: {', '.join(NAMED_FOR_PYTORCH)}."
    ),
]


def build(
    image: Images = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Build the fleet's images ahead of a deploy.

    This is optional: fleet deploy builds any image that is missing.

    Examples:
    $ fleet build
    $ fleet build --image cpu-arm64
    """
    if image:
        _build_named(image, config, assignments or [], Output(as_json, debug))
    with session(config, assignments, only, as_json, debug) as at:
        check_image_sources(at.config)
        report(at.output, rollout.build(at.crew, at.names, at.narrator))


def _build_named(names: list[str], file: Path | None, assignments: list[str], output: Output) -> None:
    with output.command():
        fleet = (config := load_config(file, assignments)).fleet
        if fleet.build.host:
            check_image_sources(config)
        recipes = {name: named_recipe(name, fleet.build, fleet.framework) for name in names}
        with HostPool(fleet) as pool:
            if fleet.build.host:
                require_separate_server(pool)
            build_images(build_host(pool), fleet, recipes.values(), Narrator(output.console))
        images = {name: image_name(fleet, recipe) for name, recipe in recipes.items()}
        output.document = {"status": "done", "images": images}
        output.console.print("\n".join(images.values()))


def plan(
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Show what a deploy would change on each host.

    Example:
    $ fleet plan
    """
    with session(config, assignments, only, as_json, debug) as at:
        check_deployable(at.config)
        report(at.output, rollout.plan(at.crew, at.names))


def deploy(
    during_run: DuringRun = False,
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Install or update Docker, images, keys and containers.

    Each host gets only what it lacks, so it is safe to run this again.

    Examples:
    $ fleet deploy
    $ fleet deploy --only pi-1
    """
    with session(config, assignments, only, as_json, debug) as at:
        check_deployable(at.config)
        at.output.afterword = "The next fleet deploy carries on from here."
        results = rollout.deploy(at.crew, at.names, during_run, at.narrator)
        report(at.output, results)
        if any(result.status == "skipped" for result in results.values()):
            at.output.console.print("The rollout stopped. Mend the failure, or pass that host by with --only.")


def rollback(
    during_run: DuringRun = False,
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Undo the latest deploy.

    Each host that the deploy changed gets its previous container back.

    Examples:
    $ fleet rollback
    $ fleet rollback --only pi-1
    """
    with session(config, assignments, only, as_json, debug) as at:
        check_deployable(at.config)
        report(at.output, roll_back(at.crew, at.names, bool(only), during_run, at.narrator))


def down(
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Stop the fleet, and keep its data, keys and runs.

    To start it again, run fleet deploy.

    Example:
    $ fleet down
    """
    with session(config, assignments, only, as_json, debug) as at:
        report(at.output, remove.take_down(at.crew, at.names))
