"""`fleet rollback`."""

from collections.abc import Mapping, Sequence

from fleet.config.sections import SERVER, Fleet
from fleet.deploy.guard import changing, refuse_during_run
from fleet.deploy.switch import Switch
from fleet.exec_rpc import running_desk
from fleet.facts.docker_state import Container
from fleet.facts.survey import fleet_containers
from fleet.hosts.host import Host
from fleet.hosts.names import Names
from fleet.hosts.outcome import Outcome, outcomes
from fleet.hosts.pool import HostPool
from fleet.hosts.watcher import Watcher
from meadow.errors import MeadowError


def roll_back(
    crew: HostPool, names: Sequence[str], chosen: bool, during_run: bool, watcher: Watcher
) -> dict[str, Outcome]:
    """Undo the latest deploy. With `chosen`, the named hosts go back one step, whichever deploy that was."""
    switch = Switch(crew, watcher)

    def back(host: Host) -> Outcome:
        if isinstance(containers := found[host.name], MeadowError):
            raise containers
        own = Names(crew.fleet.slug, host.name)
        current, previous = containers.get(own.current), containers.get(own.previous)
        if previous is None:
            return Outcome("unchanged", "it has nothing to roll back to")
        if current and current.deployed != latest and not chosen:
            return Outcome("unchanged", f"it is not on the latest deploy. --only {host.name} takes it a step back")
        require_same_pins(crew.fleet, host.name, current, previous)
        details = switch.to_previous(host) | {"image": previous.image}
        return Outcome("changed", f"rolled back to {previous.image}", details)

    with changing(crew, "rollback"):
        if not during_run:
            refuse_during_run(crew)
        found = crew.each(names, lambda host: fleet_containers(host, crew.fleet))
        latest = _latest_deploy(found)
        results = crew.each({SERVER} & set(names), back)
        if devices := [name for name in names if name != SERVER]:
            running_desk(crew)
            switch.learn_keys()
            results |= crew.each(devices, back)
    return outcomes(results)


def require_same_pins(fleet: Fleet, name: str, current: Container | None, previous: Container) -> None:
    """Refuse a container that would not obey the pins. The pins themselves are in the volume, and never go back."""
    if name == SERVER:
        return
    is_signed = fleet.signed_jobs or (current and current.takes_signed_jobs)
    is_pinned = fleet.is_pinned(name) or (current and current.is_pinned)
    if (is_signed and not previous.takes_signed_jobs) or (is_pinned and not previous.is_pinned):
        lifted = "signed_jobs" if is_signed else "privacy_budget and require"
        problem = f"its previous container is from before its pins, so a rollback would lift {lifted}"
        raise MeadowError(problem, f"To lift that, take {lifted} out of the config, and run fleet deploy.", "pins")
    if current and previous.takes_signed_jobs and not current.takes_signed_jobs:
        problem = "it has run without signed_jobs since its previous container, so the server may have changed its pins"
        raise MeadowError(problem, "With signed_jobs: true in the config, run fleet deploy.", "pins")


def _latest_deploy(found: Mapping[str, Mapping[str, Container] | MeadowError]) -> str | None:
    """Return when the latest deploy began. Rolled-back containers count too, so a second rollback goes no further."""
    seen = [containers for containers in found.values() if not isinstance(containers, MeadowError)]
    return max((container.deployed for containers in seen for container in containers.values()), default=None)
