"""What each device should pin, and how that differs from what it has: pure functions of the config and the facts."""

from collections.abc import Mapping, Sequence

from fleet.config.sections import Fleet
from fleet.facts.finding import Finding
from fleet.facts.pin_state import PinState, PinStates
from meadow.pins import Pins
from meadow.signing.sshsig import fingerprint
from meadow.text import list_names

LOST_LEDGER = "State what its data had spent: fleet ledger {name} --spent EPSILON. For new data, that is 0."


def wanted_pins(fleet: Fleet, name: str, states: PinStates, fleet_id: str, operators: Sequence[str]) -> Pins | None:
    if not fleet.is_pinned(name):
        return None
    device = fleet.devices[name]
    floor = Pins(device=name, privacy_budget=device.privacy_budget, require=sorted(set(device.require)))
    if not fleet.signed_jobs:
        return floor
    keys = {peer: _key_of(peer, name, states) for peer in sorted(fleet.devices)}
    roster = {peer: key for peer, key in keys.items() if key}
    return floor.model_copy(
        update={"signed_jobs": True, "fleet": fleet_id, "operators": [*operators], "roster": roster}
    )


def _key_of(peer: str, holder: str, states: PinStates) -> str | None:
    """A peer that does not answer keeps the key that `holder` has for it, or else one that all the others agree on."""
    if isinstance(state := states.get(peer), PinState):
        return state.key
    held = _keys_held_for(peer, states)
    return held.get(holder) or (next(iter(held.values())) if len(set(held.values())) == 1 else None)


def _keys_held_for(peer: str, states: PinStates) -> dict[str, str]:
    pins = {name: each.signed for name, each in states.items() if isinstance(each, PinState)}
    return {name: each.roster[peer] for name, each in pins.items() if each and peer in each.roster}


def pin_changes(state: PinState, wanted: Pins | None) -> list[str]:
    """Return the steps from the pins that the node obeys to the wanted ones."""
    old, new = state.pins or Pins(), wanted or Pins()
    steps = ["replace its pins, which are missing or damaged"] * (state.is_pinned and not state.pins)
    if old.signed_jobs != new.signed_jobs:
        steps.append("take only signed jobs" if new.signed_jobs else "lift signed_jobs: the server can run any code")
    if new.signed_jobs:
        if old.signed_jobs and old.fleet != new.fleet:
            steps.append("replace the fleet's identity, so that it refuses the jobs signed for the old one")
        steps += [f"trust the operator {fingerprint(key)}" for key in new.operators if key not in old.operators]
        steps += [f"revoke the operator {fingerprint(key)}" for key in old.operators if key not in new.operators]
        steps += _roster_changes(old.roster, new.roster)
    if old.privacy_budget != new.privacy_budget:
        steps.append(_budget_change(old.privacy_budget, new.privacy_budget))
    steps += [f"require {each}" for each in new.require if each not in old.require]
    steps += [f"no longer require {each}" for each in old.require if each not in new.require]
    return steps or ["write its pins again"] * (state.pins != wanted)


def _roster_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    changes = {
        "add {} to its roster": sorted(new.keys() - old.keys()),
        "take {} off its roster": sorted(old.keys() - new.keys()),
        "pin the new key of {}": sorted(name for name in old.keys() & new.keys() if old[name] != new[name]),
    }
    return [wording.format(list_names(names)) for wording, names in changes.items() if names]


def _budget_change(old: float | None, new: float | None) -> str:
    if old and new:
        return f"{'raise' if new > old else 'lower'} its privacy_budget from {old:g} to {new:g}"
    return f"pin a privacy_budget of {new:g}" if new else f"lift its privacy_budget of {old:g}"


def has_lost_ledger(fleet: Fleet, name: str, states: PinStates, enrolled: str | None) -> bool:
    """Whether a device without a ledger may have had one. `enrolled` is its key on the server's roster."""
    state = states[name]
    assert isinstance(state, PinState)
    if state.has_ledger or (state.has_volume and state.container is None):  # that volume cannot be read yet
        return False
    if any(each == name or each not in fleet.devices for each in state.ledgers):  # it may have been renamed
        return True
    return any(key != state.key for key in filter(None, [enrolled, *_keys_held_for(name, states).values()]))


def lost_ledger(name: str) -> Finding:
    problem = "it may have had a privacy ledger, which is gone, so it declines to train"
    return Finding("warning", "ledger_lost", problem, LOST_LEDGER.format(name=name))


def outdated(name: str, state: PinState, wanted: Pins | None) -> list[Finding]:
    """Report pins that differ from the config."""
    hint = f"Run fleet deploy --only {name}."
    if state.container is None or not (steps := pin_changes(state, wanted)):
        return []
    if state.is_pinned and not state.pins:
        return [Finding("error", "pins_damaged", "its pins are missing or damaged, so it refuses everything", hint)]
    if wanted and wanted.signed_jobs and not state.signed:
        return [
            Finding("error", "pins_outdated", "it has not pinned signed_jobs, and runs any code of the server's", hint)
        ]
    trusted = state.pins.operators if state.pins and wanted and wanted.signed_jobs else []
    if revoked := [fingerprint(key) for key in trusted if wanted and key not in wanted.operators]:
        problem = f"it still trusts {', '.join(revoked)}, which operators no longer lists"
        return [Finding("error", "pins_outdated", problem, hint)]
    return [Finding("warning", "pins_outdated", f"its pins are out of date. A deploy would: {'; '.join(steps)}", hint)]
