"""`fleet selftest`."""

from pathlib import Path
from typing import Annotated

import typer

from fleet.cli.hosts import report, session
from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug, Only
from fleet.cli.output import shown
from fleet.config.fleet_checks import check_deployable
from meadow.errors import InputError
from meadow.files import write_bytes


def selftest(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the report.")] = Path("selftest.md"),
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Check that each deployed device trains correctly.

    This also writes a report that you can share.

    Examples:
    $ fleet selftest
    $ fleet selftest --only nano-1 --out nano.md
    """
    with session(config, assignments, only, as_json, debug) as at:
        from fleet.selftest import markdown
        from fleet.selftest.run import run_selftest  # the data readers would slow every command's start

        check_deployable(at.config)
        if not at.devices:
            raise InputError("there is no device to test", "Check --only.")
        markdown.check_destination(out)
        report(at.output, results := run_selftest(at.crew, at.devices, at.narrator))
        write_bytes(out, markdown.report_text(results).encode())
        at.output.document["report"] = str(out.absolute())
        at.output.console.print(f"The report is in {shown(out.absolute())}. It numbers the devices in the order above.")
