"""`fleet status`: each host's state, from SSH and from the server."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fleet.config.sections import SERVER
from fleet.exec_rpc import running_desk, sensors
from fleet.facts.docker_state import Container
from fleet.facts.survey import fleet_containers
from fleet.hosts.host import Host
from fleet.hosts.names import Names
from fleet.hosts.outcome import Outcome
from fleet.hosts.pool import HostPool
from fleet.remote.figures import figure_lines
from meadow.errors import MeadowError
from meadow.runs.record import UNFINISHED


def fleet_status(crew: HostPool, names: Sequence[str]) -> tuple[dict[str, Outcome], dict[str, Any] | None, str | None]:
    """Return each host's status, the current or else the latest run, and what that run is doing."""

    readings: dict[str, dict[str, Any]] = {}

    def look(host: Host) -> Container | None:
        container = fleet_containers(host, crew.fleet).get(Names(crew.fleet.slug, host.name).current)
        if container and container.state == "running" and host.name != SERVER:
            with suppress(MeadowError):  # the container may be stopping
                readings[host.name] = sensors(host, container.name).ask("read")
        return container

    containers = crew.each(dict.fromkeys([SERVER, *names]), look)
    known: dict[str, Any] = {"online": [], "run": None, "now": None}
    if isinstance(server := containers[SERVER], Container) and server.state == "running":
        try:
            known = running_desk(crew).ask("status")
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
    return results, known["run"], now["activity"]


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
