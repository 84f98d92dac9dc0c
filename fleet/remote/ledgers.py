"""Reads the devices' privacy ledgers over SSH, so that the server has no say in the figures."""

from collections.abc import Mapping
from typing import Any

from fleet.config.sections import Fleet
from fleet.exec_rpc import ledger
from fleet.hosts.host import Host
from fleet.hosts.names import PINS, RECORDS, Names
from meadow.privacy.statement import rounded_up


def read_ledger(host: Host, fleet: Fleet, spent: float | None = None) -> dict[str, Any]:
    """Return a device's total and budget. With `spent`, first replace its lost ledger by one that starts there."""
    program = ledger(host, Names(fleet.slug, host.name).current)
    if spent is not None:
        program.ask("recover", records=RECORDS, spent=spent)
    found = program.ask("show", records=RECORDS, pins=PINS)
    is_lost = found["state"] == "none" and found["budget"]
    return {**found, "state": "lost" if is_lost else found["state"]}


def ledger_text(name: str, found: Mapping[str, Any]) -> str:
    budget = f" of its budget of {found['budget']:g}" if found["budget"] else ""
    if found["state"] == "lost":
        text = f"its ledger is lost or damaged, so it declines private runs. See fleet ledger {name} --help"
    else:
        spent = "no private run"
        if found["state"] == "ok":
            spent = f"epsilon {rounded_up(found['epsilon'])}{budget} spent in {found['runs']} private run(s)"
            spent += f", at delta {found['delta']:g}"
        if found["without_privacy"]:
            text = f"no guarantee, since it has trained without privacy. Besides that, {spent}"
        else:
            text = spent + ". It may have trained without privacy before it kept a record" * found["unknown_past"]
    return text
