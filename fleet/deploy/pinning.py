"""The pins' part of a deploy. It needs no new container, so it comes before the rollout and again after it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fleet.config.operators import operator_keys
from fleet.config.sections import SERVER
from fleet.deploy.fleet_id import held_fleet_id, new_fleet_id
from fleet.deploy.pin_files import mark_ledger, start_ledger, write_pins
from fleet.deploy.pin_plan import has_lost_ledger, lost_ledger, outdated, pin_changes, wanted_pins
from fleet.facts.finding import Finding
from fleet.facts.pin_state import PinState, PinStates, key_line, read_pin_states
from fleet.facts.survey import Survey
from fleet.hosts.host import Host
from fleet.hosts.names import Names
from fleet.hosts.outcome import Outcome
from fleet.hosts.pool import HostPool
from meadow.errors import MeadowError
from meadow.pins import Pins
from meadow.signing.sshsig import fingerprint

PIN = "pin"  # the step's name in JSON
NEW_LEDGER = "start its privacy ledger at 0"
NOT_MADE_YET = "the key that it will make"


class Pinning:
    """Reads every device's pins, and changes those of the surveyed devices. Without pins it asks no host anything."""

    def __init__(self, pool: HostPool, surveys: Mapping[str, Survey | MeadowError]) -> None:
        self._pool, self._fleet = pool, pool.fleet
        self._surveys = surveys
        self._chosen = [name for name in surveys if name != SERVER]
        has_pins = any(
            isinstance(each, Survey) and each.current and each.current.is_pinned for each in surveys.values()
        )
        self._operators = operator_keys(self._fleet) if self._fleet.signed_jobs else []
        self._states: PinStates = {}
        if has_pins or any(map(self._fleet.is_pinned, self._fleet.devices)):
            self._states = {name: each for name, each in surveys.items() if isinstance(each, MeadowError)}
            self._states.pop(SERVER, None)
            self._states |= read_pin_states(pool, [name for name in self._fleet.devices if name not in self._states])
        self._before = dict(self._states)
        self._fleet_id = held_fleet_id(self._states) or new_fleet_id(self._fleet)
        self._has_begun = False
        self._lost: set[str] = set()
        self._started: set[str] = set()
        self._failed: dict[str, MeadowError] = {}

    @property
    def is_due(self) -> bool:
        return any(self._steps(name, self._states) or self._lacks_mark(name) for name in self._reached(self._chosen))

    def apply(self, names: Iterable[str] | None = None) -> None:
        """Bring the devices' pins up to date with all the keys that exist by now."""
        if not self._states:
            return
        chosen = [name for name in self._chosen if names is None or name in names]
        self._states |= read_pin_states(self._pool, [name for name in chosen if self._may_answer(name)])
        if not self._has_begun:  # a device's Docker may have been stopped until now
            self._fleet_id, self._has_begun = held_fleet_id(self._states) or self._fleet_id, True
        self._lost |= {name for name in self._reached(chosen) if self._has_lost_ledger(name)}
        for name, result in self._pool.each(self._reached(chosen), self._pin).items():
            self._failed.pop(name, None)
            if isinstance(result, MeadowError):
                self._failed[name] = result
            else:
                self._states[name] = result

    def planned(self, results: dict[str, Outcome]) -> dict[str, Outcome]:
        """Return a plan's results with the pins' steps."""
        new = [name for name in self._reached(self._chosen) if not self._state(name).key]
        states = self._states | {name: replace(self._state(name), key=NOT_MADE_YET) for name in new}
        for name in self._reached(self._chosen):
            lost = [lost_ledger(name)] * self._has_lost_ledger(name)
            results[name] = _with(
                results[name], self._steps(name, states), lost + self._shares_host(name), "would change"
            )
        return self._with_the_rest(results, states)

    def reported(self, results: dict[str, Outcome]) -> dict[str, Outcome]:
        """Return a deploy's results with what was pinned, and with what was not."""
        for name in self._reached(self._chosen):
            before, now = self._before[name], self._state(name)
            before = before if isinstance(before, PinState) else PinState()
            is_same = (before.is_pinned, before.pins) == (now.is_pinned, now.pins)
            steps = ([] if is_same else pin_changes(before, now.pins)) + [NEW_LEDGER] * (name in self._started)
            lost = [lost_ledger(name)] * (self._has_lost_ledger(name) and not now.has_ledger)
            findings = outdated(name, now, self._wanted(name, self._states)) + lost + self._shares_host(name)
            if name in self._failed and not results[name].error:
                results[name] = Outcome.of(self._failed[name])
            results[name] = _with(results[name], steps, findings, "changed")
        return self._with_the_rest(results, self._states)

    def _with_the_rest(self, results: dict[str, Outcome], states: PinStates) -> dict[str, Outcome]:
        """Name the devices that did not answer, and those that --only leaves with outdated pins."""
        for name, state in self._states.items():
            if isinstance(state, MeadowError):
                is_missed = self._fleet.is_pinned(name) or any(each.is_pinned for each in self._known_before())
                findings = [self._not_reached()] * is_missed
                if name in results and not results[name].error and results[name].status == "would_change":
                    continue  # the deploy starts its Docker first
                if name in results and not results[name].error and results[name].status != "skipped":
                    results[name] = Outcome.of(state)
            else:
                findings = [] if name in self._chosen else outdated(name, state, self._wanted(name, states))
            if findings:
                results[name] = _with(results.get(name) or Outcome("warning", "left out by --only"), [], findings, "")
        return results

    def _not_reached(self) -> Finding:
        trusted = {key for each in self._known_before() if each.signed for key in each.signed.operators}
        revoked = ", ".join(fingerprint(key) for key in sorted(trusted - {*self._operators}) if self._operators)
        problem = "it was not reached, so it keeps its old pins"
        problem += f", and still trusts the old keys{f': {revoked}' if revoked else ''}" * self._fleet.signed_jobs
        return Finding("warning", "pins_not_reached", problem, "Run fleet deploy when it is back.")

    def _pin(self, host: Host) -> PinState:
        name, state = host.name, self._state(host.name)
        wanted, container, names = self._wanted(name, self._states), state.container, Names(self._fleet.slug, name)
        if self._needs_ledger(name) and container and container.is_pinned and container.state == "running":
            start_ledger(host, container)
            self._started.add(name)
            state = replace(state, has_ledger=True)
        if (name in self._lost or state.has_ledger) and wanted and name not in state.ledgers:
            mark_ledger(host, names)  # before a new key is enrolled, which hides that the board was replaced
            state = replace(state, ledgers=state.ledgers | {name})
        if wanted and container and state.stored != wanted:
            write_pins(host, container, wanted)
            state = replace(state, stored=wanted)
        return state

    def _steps(self, name: str, states: PinStates) -> list[str]:
        return pin_changes(self._state(name), self._wanted(name, states)) + [NEW_LEDGER] * self._needs_ledger(name)

    def _wanted(self, name: str, states: PinStates) -> Pins | None:
        return wanted_pins(self._fleet, name, states, self._fleet_id, self._operators)

    def _needs_ledger(self, name: str) -> bool:
        has_budget = self._fleet.devices[name].privacy_budget is not None
        return has_budget and not self._state(name).has_ledger and not self._has_lost_ledger(name)

    def _has_lost_ledger(self, name: str) -> bool:
        if self._fleet.devices[name].privacy_budget is None:
            return False
        server = self._surveys[SERVER]
        enrolled = key_line(server.keys.get(name)) if isinstance(server, Survey) else None
        return name in self._lost or has_lost_ledger(self._fleet, name, self._states, enrolled)

    def _lacks_mark(self, name: str) -> bool:
        return self._has_lost_ledger(name) and name not in self._state(name).ledgers

    def _shares_host(self, name: str) -> list[Finding]:
        server, own = self._surveys[SERVER], self._surveys[name]
        if not (self._fleet.is_pinned(name) and isinstance(server, Survey) and isinstance(own, Survey)):
            return []
        problem = "it is the server's own host, so whoever controls that host can change its pins"
        finding = Finding("warning", "pins_on_server", problem, "Give the server a machine of its own.")
        return [finding] * (server.machine.identity == own.machine.identity)

    def _may_answer(self, name: str) -> bool:
        return not (isinstance(state := self._states[name], MeadowError) and state.code == "offline")

    def _reached(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if isinstance(self._states.get(name), PinState)]

    def _state(self, name: str) -> PinState:
        state = self._states[name]
        assert isinstance(state, PinState)
        return state

    def _known_before(self) -> list[PinState]:
        return [each for each in self._before.values() if isinstance(each, PinState)]


def _with(result: Outcome, steps: list[str], findings: list[Finding], changed: str) -> Outcome:
    details = result.details | {"warnings": [*result.details.get("warnings", ()), *(f.to_json() for f in findings)]}
    if steps:
        details |= {"steps": [*result.details.get("steps", ()), PIN], "pins": steps}
    if steps and result.status == "unchanged":
        result = replace(result, status=changed.replace(" ", "_"), text=changed)
    own_steps = [line for line in result.lines if line.startswith("- ")]
    lines = [*own_steps, *(f"- {step}" for step in steps), *(line for line in result.lines if line not in own_steps)]
    return replace(result, details=details, lines=lines + [finding.as_warning for finding in findings])
