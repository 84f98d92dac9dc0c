"""`fleet down` and `fleet remove`."""

from collections.abc import Sequence
from pathlib import Path

from fleet.config.edit import Editor
from fleet.config.sections import SERVER
from fleet.deploy.containers import Containers
from fleet.deploy.guard import changing
from fleet.deploy.pin_files import write_pins
from fleet.exec_rpc import desk, server_failure
from fleet.facts.pin_state import look_at_pins
from fleet.facts.survey import fleet_containers, read_server_keys
from fleet.hosts.host import Host
from fleet.hosts.names import STATE, Names
from fleet.hosts.outcome import Outcome, outcomes
from fleet.hosts.pool import HostPool
from fleet.images.supply import prune_images
from meadow.errors import InputError, MeadowError


def take_down(crew: HostPool, names: Sequence[str]) -> dict[str, Outcome]:
    """Stop the hosts' containers, which stay stopped after a reboot. The next deploy resumes an unfinished run."""

    def stop(host: Host) -> Outcome:
        if not fleet_containers(host, crew.fleet):
            return Outcome("unchanged", "not deployed")
        Containers(host, crew.fleet.slug).stop()
        return Outcome("stopped", "stopped")

    with changing(crew, "down"):
        return outcomes(crew.each({SERVER} & set(names), stop) | crew.each([n for n in names if n != SERVER], stop))


def remove_devices(crew: HostPool, file: Path, names: Sequence[str]) -> dict[str, Outcome]:
    """Revoke the devices' keys, and remove them from the file.

    Keys are revoked on the server, so a device can be offline.
    """
    fleet, editor = crew.fleet, Editor(file)
    for name in names:
        if name not in fleet.devices:
            raise InputError(f"the fleet has no device {name}", f"It has {', '.join(fleet.devices) or 'none'}.")
        if name == fleet.build.host:
            raise InputError(f"{name} builds the fleet's images", "Change build.host first.")
        editor.delete("devices", name)

    def revoke(server: Host) -> None:
        servers = [each for each in fleet_containers(server, fleet).values() if each.device == SERVER]
        if (container := max(servers, key=lambda each: each.state == "running", default=None)) is None:
            return
        for name in set(names) & set(read_server_keys(server, container.name)[1]):
            if container.state == "running":
                desk(server, container.name).ask("revoke", name=name)
            else:  # an empty file lets nobody in, and the next deploy deletes it
                server.docker.write_files(container.name, f"{STATE}/roster", {f"{name}.pub": b""})

    def clear(host: Host) -> Outcome:
        lines = []
        if fleet_containers(host, fleet):
            if Containers(host, fleet.slug).remove_with_key():
                lines = [
                    "Its privacy ledger went with it. If it returns with a budget, you must state what it had spent."
                ]
            prune_images(host, fleet)
        return Outcome("removed", "removed. Its data is untouched", lines=lines)

    with changing(crew, "remove"):
        if failure := crew.each([SERVER], revoke)[SERVER]:
            raise server_failure(failure)
        editor.save()
        results = outcomes(crew.each(names, clear))
        others = _take_off_rosters(crew, names) if fleet.signed_jobs else {}
    for name, result in results.items():
        if result.error:
            hint = (
                f"Its key is revoked. To stop its container, run there: docker rm -f {Names(fleet.slug, name).current}"
            )
            result.error = MeadowError(result.error.message, hint, result.error.code)
    return results | others


def _take_off_rosters(pool: HostPool, removed: Sequence[str]) -> dict[str, Outcome]:
    """Return the result of each other device that had the removed ones on its pinned roster, or may still have."""

    def take_off(host: Host) -> Outcome | None:
        state = look_at_pins(host, pool.fleet)
        if not (state.container and state.signed and state.signed.roster.keys() & set(removed)):
            return None
        roster = {name: key for name, key in state.signed.roster.items() if name not in removed}
        write_pins(host, state.container, state.signed.model_copy(update={"roster": roster}))
        return Outcome("changed", f"took {', '.join(removed)} off its roster")

    found = pool.each([name for name in pool.fleet.devices if name not in removed], take_off)
    results = outcomes({name: result for name, result in found.items() if result})
    for result in results.values():
        if result.error:
            hint = f"It still trusts the key of {', '.join(removed)}. Run fleet deploy when it is back."
            result.error = MeadowError(result.error.message, hint, result.error.code)
    return results
