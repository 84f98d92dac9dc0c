"""Compares the devices' pins with the config, for `doctor`, `status` and `train`."""

from collections.abc import Sequence

from fleet.config.operators import operator_keys
from fleet.config.sections import Fleet
from fleet.deploy.fleet_id import held_fleet_id
from fleet.deploy.pin_plan import lost_ledger, outdated, wanted_pins
from fleet.facts.finding import Finding
from fleet.facts.pin_state import PinState, PinStates
from meadow.errors import MeadowError


def pin_findings(fleet: Fleet, states: PinStates, names: Sequence[str]) -> dict[str, list[Finding]]:
    """Return the findings of each named device that has any."""
    reached = {name: state for name in names if isinstance(state := states.get(name), PinState) and state.container}
    try:
        operators = operator_keys(fleet) if fleet.signed_jobs else []
    except MeadowError as error:
        unchecked = Finding("warning", "pins_unchecked", f"its pins were not checked: {error.message}", error.hint)
        return {name: [unchecked] for name in reached}
    fleet_id, findings = held_fleet_id(states) or "", {}
    for name, state in reached.items():
        has_no_ledger = bool(state.pins and state.pins.privacy_budget and not state.has_ledger)
        wanted = wanted_pins(fleet, name, states, fleet_id, operators)
        findings[name] = outdated(name, state, wanted) + [lost_ledger(name)] * has_no_ledger
    return {name: found for name, found in findings.items() if found}
