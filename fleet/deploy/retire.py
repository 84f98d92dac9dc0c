"""`fleet rollback`, `down` and `remove`."""

from collections.abc import Sequence
from pathlib import Path

from fleet.config.edit import Editor
from fleet.config.model import SERVER
from fleet.deploy.containers import Containers
from fleet.deploy.guard import changing, refuse_during_run
from fleet.deploy.names import Names
from fleet.deploy.switch import Switch
from fleet.facts.survey import survey
from fleet.hosts.crew import Crew
from fleet.hosts.host import Host
from fleet.hosts.outcome import Outcome, outcomes
from fleet.hosts.watcher import Watcher
from fleet.images.supply import prune_images
from fleet.remote.asking import desk, running_desk, server_failure
from meadow.errors import InputError, MeadowError


def roll_back(crew: Crew, names: Sequence[str], during_run: bool, watcher: Watcher) -> dict[str, Outcome]:
    switch = Switch(crew, watcher)

    def back(host: Host) -> Outcome:
        engine = survey(host, crew.fleet).engine
        if not engine or not (previous := engine.containers.get(Names(crew.fleet.slug, host.name).previous)):
            return Outcome("unchanged", "it has nothing to roll back to")
        return Outcome(
            "changed", f"rolled back to {previous.image}", switch.to_previous(host) | {"image": previous.image}
        )

    with changing(crew, "rollback"):
        if not during_run:
            refuse_during_run(crew)
        results = crew.each({SERVER} & set(names), back)
        if devices := [name for name in names if name != SERVER]:
            running_desk(crew)
            switch.learn_keys()
            results |= crew.each(devices, back)
    return outcomes(results)


def take_down(crew: Crew, names: Sequence[str]) -> dict[str, Outcome]:
    """A stopped container stays stopped after a reboot. An unfinished run carries on at the next deploy."""

    def stop(host: Host) -> Outcome:
        if (engine := survey(host, crew.fleet).engine) is None or not engine.containers:
            return Outcome("unchanged", "not deployed")
        Containers(host, crew.fleet.slug).stop()
        return Outcome("stopped", "stopped")

    with changing(crew, "down"):
        return outcomes(crew.each({SERVER} & set(names), stop) | crew.each([n for n in names if n != SERVER], stop))


def remove_devices(crew: Crew, file: Path, names: Sequence[str]) -> dict[str, Outcome]:
    """The key is revoked on the server, so the device need not be reached."""
    fleet, editor = crew.fleet, Editor(file)
    for name in names:
        if name not in fleet.devices:
            raise InputError(f"the fleet has no device {name}", f"It has {', '.join(fleet.devices) or 'none'}.")
        if name == fleet.build.host:
            raise InputError(f"{name} builds the fleet's images", "Change build.host first.")
        editor.delete("devices", name)

    def revoke(server: Host) -> None:
        found = survey(server, fleet)
        for name in set(names) & set(found.keys) if found.current else ():
            if found.running:
                desk(server, Names(fleet.slug, SERVER).current).ask("revoke", name=name)
            else:  # an empty file lets nobody in, and the next deploy deletes it
                emptied = {f"{name}.pub": b""}
                server.docker.write_files(
                    Names(fleet.slug, SERVER).current, "/state/roster", emptied, found.machine.uid
                )

    def clear(host: Host) -> Outcome:
        if survey(host, fleet).engine:
            Containers(host, fleet.slug).remove_with_key()
            prune_images(host, fleet)
        return Outcome("removed", "removed. Its data is untouched")

    with changing(crew, "remove"):
        if failure := crew.each([SERVER], revoke)[SERVER]:
            raise server_failure(failure)
        editor.save()
        results = outcomes(crew.each(names, clear))
    for name, result in results.items():
        if result.error:
            leftover = (
                f"Its key is revoked. To free its disk, run there: docker rm -f {Names(fleet.slug, name).current}"
            )
            result.error = MeadowError(result.error.message, leftover, result.error.code)
    return results
