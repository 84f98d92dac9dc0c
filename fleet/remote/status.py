"""`fleet status`: each host's state, from SSH and from the server."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from fleet.config.sections import SERVER
from fleet.deploy.pin_findings import pin_findings
from fleet.exec_rpc import running_desk, sensors
from fleet.facts.docker_state import Container
from fleet.facts.pin_state import read_pin_states
from fleet.facts.survey import fleet_containers
from fleet.hosts.host import Host
from fleet.hosts.names import Names
from fleet.hosts.outcome import Outcome
from fleet.hosts.pool import HostPool
from fleet.remote.behind import with_reasons
from fleet.remote.figures import figure_lines
from fleet.remote.ledgers import ledger_text, read_ledger
from fleet.remote.live import Summary, with_seen
from fleet.remote.serving import read_serving
from meadow.errors import MeadowError
from meadow.live.publications import Serving
from meadow.runs.record import UNFINISHED


@dataclass(frozen=True)
class FleetStatus:
    hosts: dict[str, Outcome]
    run: dict[str, Any] | None  # the current run, or else the latest
    activity: str | None  # what that run is doing
    live: Summary
    schedule: dict[str, Any] | None  # None if the server did not answer, or is too old to have one
    drift: dict[str, Any] | None  # the `run` that last looked for drift, and what it found by device


def fleet_status(crew: HostPool, names: Sequence[str]) -> tuple[dict[str, Outcome], dict[str, Any] | None, str | None]:
    """Return each host's status, the current or else the latest run, and what that run is doing."""
    status = read_status(crew, names)
    return status.hosts, status.run, status.activity


def read_status(crew: HostPool, names: Sequence[str]) -> FleetStatus:
    readings: dict[str, dict[str, Any]] = {}
    seen: dict[str, Serving | MeadowError] = {}

    def look(host: Host) -> Container | None:
        container = fleet_containers(host, crew.fleet).get(Names(crew.fleet.slug, host.name).current)
        if container and container.state == "running" and host.name != SERVER:
            with suppress(MeadowError):  # the container may be stopping
                readings[host.name] = sensors(host, container.name).ask("read")
        if host.name != SERVER:
            try:
                seen[host.name] = read_serving(host, crew.fleet)
            except MeadowError as error:
                seen[host.name] = error
        return container

    containers = crew.each(dict.fromkeys([SERVER, *names]), look)
    known: dict[str, Any] = {"online": [], "run": None, "now": None}
    desk = None
    if isinstance(server := containers[SERVER], Container) and server.state == "running":
        try:
            known = (desk := running_desk(crew)).ask("status")
        except MeadowError as error:
            containers[SERVER] = error
    for name, found in containers.items():
        if isinstance(found, MeadowError):
            crew[name].disconnect()  # so that --watch connects afresh
    now = known["now"] if known["now"] and known["run"]["status"] in UNFINISHED else {"activity": None, "devices": {}}
    doing = now["devices"]
    results = {name: _status(name, containers[name], name in known["online"], doing.get(name)) for name in names}
    for name, result in results.items():
        if result.status == "online" and name != SERVER:
            figures = {"sensors": readings.get(name, {}), "last_round": known.get("telemetry", {}).get(name, {})}
            results[name] = replace(result, details=result.details | figures, lines=figure_lines(**figures))
    results |= _with_pin_findings(crew, results, containers)
    running = [name for name, each in results.items() if name != SERVER and each.details.get("container") == "running"]
    results |= _with_ledgers(crew, {name: results[name] for name in running}, "has_private_runs" in known)
    is_scheduled = known.get("schedule", {}).get("on", False)
    live = with_reasons(with_seen(desk, known.get("live"), seen), known["online"], seen, is_scheduled)
    live["devices"] = {name: live["devices"][name] for name in names if name in live["devices"]}
    return FleetStatus(results, known["run"], now["activity"], live, known.get("schedule"), _drift(known, names))


def _with_pin_findings(
    pool: HostPool, results: Mapping[str, Outcome], containers: Mapping[str, Container | MeadowError | None]
) -> dict[str, Outcome]:
    """Return the results of the devices whose pins are out of date."""
    deployed = {name: each for name, each in containers.items() if name != SERVER and isinstance(each, Container)}
    if not any(each.is_pinned or pool.fleet.is_pinned(name) for name, each in deployed.items()):
        return {}
    return {
        name: replace(
            results[name],
            details=results[name].details | {"pins": [each.to_json() for each in findings]},
            lines=[*results[name].lines, *(each.as_warning for each in findings)],
        )
        for name, findings in pin_findings(pool.fleet, read_pin_states(pool, deployed), list(deployed)).items()
    }


def _with_ledgers(crew: HostPool, results: Mapping[str, Outcome], has_private_runs: bool) -> dict[str, Outcome]:
    """Add each device's privacy spent, in a fleet that uses privacy."""
    fleet, changed = crew.fleet, {}
    names = [
        name for name in results if has_private_runs or fleet.training.privacy or fleet.devices[name].privacy_budget
    ]
    for name, found in crew.each(names, lambda host: read_ledger(host, fleet)).items() if names else ():
        is_read = not isinstance(found, MeadowError)
        text = f"unknown: {found.message}" if isinstance(found, MeadowError) else ledger_text(name, found)
        details, lines = results[name].details | {"privacy": found if is_read else None}, results[name].lines
        changed[name] = replace(results[name], details=details, lines=[*lines, f"privacy: {text}"])
    return changed


def _drift(known: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any] | None:
    nights = [night for night in known.get("schedule", {}).get("nights", ()) if night["verdict"] or night["drift"]]
    findings = [(known["run"]["id"], known["run"]["drift"])] if "drift" in (known["run"] or ()) else []
    for run, found in [*findings, *((night["run"], night["drift"]) for night in nights)]:
        return {"run": run, "devices": {name: found[name] for name in names if name in found}}
    return None


def _status(name: str, found: Container | MeadowError | None, connected: bool, doing: str | None) -> Outcome:
    if isinstance(found, MeadowError):
        if connected:  # the device can train without SSH
            return Outcome("online", f"online, but not by SSH: {found.message}", {"activity": doing})
        return Outcome.of(found)
    if found is None:
        return Outcome("not_deployed", "not deployed")
    details = {"image": found.image, "container": found.state, "activity": doing}
    if found.state == "restarting":
        return Outcome("failed", f"its container keeps ending. See fleet logs --only {name}", details)
    if found.state != "running":
        return Outcome("stopped", "stopped. fleet deploy starts it", details)
    if name != SERVER and not connected:
        return Outcome("offline", "running, but not connected to the server. See fleet doctor", details)
    uptime = found.status.partition(" (")[0].lower()
    return Outcome("online", ", ".join(filter(None, ["online", None if doing == "online" else doing, uptime])), details)
