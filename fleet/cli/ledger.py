"""`fleet ledger`."""

import math
from typing import Annotated

import typer

from fleet.cli.hosts import report, session
from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug
from fleet.hosts.host import Host
from fleet.hosts.outcome import Outcome
from fleet.remote.ledgers import ledger_text, read_ledger
from meadow.errors import InputError


def ledger(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Names or tags, as with --only.")
    ] = None,
    spent: Annotated[
        float | None, typer.Option(metavar="EPSILON", help="Replace a lost ledger with one that starts at this total.")
    ] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Show each device's privacy spent, or replace a lost ledger.

    If you do not know what a device had spent, add up the epsilon
    settings of its runs and checks. An intact ledger is never replaced.

    Examples:
    $ fleet ledger
    $ fleet ledger pi-1 --spent 6
    """
    with session(config, assignments, names, as_json, debug) as at:
        if spent is not None and not (0 <= spent < math.inf and names and len(at.devices) == 1):
            raise InputError("--spent takes an epsilon of 0 or more, for one device", "Name the device.")

        def look(host: Host) -> Outcome:
            found = read_ledger(host, at.config.fleet, spent)
            status = "failed" if found["state"] == "lost" else "ok"
            return Outcome(status, ledger_text(host.name, found), {"privacy": found})

        results = at.crew.each(at.devices, look)
        report(at.output, {name: Outcome.of(it) for name, it in results.items()})
