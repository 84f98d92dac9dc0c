"""`fleet restore`: puts a backup on a new server, and then deploys, which points the devices at that server."""

import json
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fleet.backup.checks import RESTORED_LABEL, require_no_state, require_same_fleet, require_suitable
from fleet.backup.contents import Contents
from fleet.backup.notes import with_notes
from fleet.backup.save import python_beside
from fleet.config.sections import SERVER
from fleet.deploy.containers import Containers
from fleet.deploy.gate import dial_server
from fleet.deploy.guard import changing
from fleet.deploy.plan import Plan
from fleet.deploy.rollout import Rollout, deploy
from fleet.deploy.separate_server import require_separate_server
from fleet.errors import last_lines
from fleet.exec_rpc import as_server_failure, running_desk
from fleet.facts.survey import Survey, survey
from fleet.hosts.disk import SLOW_DISK, flush
from fleet.hosts.host import Host
from fleet.hosts.names import DEVICE_LABEL, FLEET_LABEL, STATE, Names
from fleet.hosts.outcome import Outcome, outcomes
from fleet.hosts.pool import HostPool
from fleet.hosts.throttle import Throttle
from fleet.hosts.watcher import Watcher
from fleet.images.supply import Supply
from fleet.remote.serving import look_at_devices
from meadow.errors import MeadowError
from meadow.live.publications import Serving

DIAL_AFTER = 20.0


class Restore:
    def __init__(self, crew: HostPool, file: Path, backup: Contents, watcher: Watcher) -> None:
        self._pool, self._fleet, self._file, self._backup, self._watcher = crew, crew.fleet, file, backup, watcher
        self._server = crew[SERVER]
        self.is_placed = False  # once the server has the state, `fleet deploy` can finish the restore

    def run(self, force: bool, before_changes: Callable[[], None]) -> dict[str, Outcome]:
        """Restore, and return each host's result. With `force`, the devices need not know the backup's keys."""
        pool, devices = self._pool, list(self._fleet.devices)
        require_suitable(self._backup, self._fleet)
        with changing(pool, "restore"):
            require_separate_server(pool)
            self._require_no_state()
            surveys = pool.each([SERVER, *devices], lambda host: survey(host, self._fleet))
            if not force:
                require_same_fleet(self._backup, surveys)
            if not (rollout := Rollout(pool, surveys, self._watcher)).may_begin():
                return rollout.results()
            before_changes()
            if rollout.set_up_hosts():  # its Docker was out of reach until now
                self._require_no_state()
            if not rollout.may_begin():
                return rollout.results()
            rollout.build_images()
            live = self._place(rollout.due[SERVER], self._serving(surveys))
        results = deploy(pool, devices, True, self._watcher)
        return with_notes(results | self._not_connected(results), self._backup, live)

    def _require_no_state(self) -> None:
        with as_server_failure(), self._server.reporting():
            require_no_state(self._server, self._fleet)

    def _serving(self, surveys: Mapping[str, Survey | MeadowError]) -> dict[str, dict[str, Any]]:
        """Return what each device that can be reached serves now, which may be newer than the backup knows."""
        seen = look_at_devices(self._pool, [name for name in self._fleet.devices if isinstance(surveys[name], Survey)])
        return {name: each.model_dump() for name, each in seen.items() if isinstance(each, Serving)}

    def _place(self, plan: Plan, serving: dict[str, dict[str, Any]]) -> dict[str, Any]:
        """Give the server its image, its state and a stopped container. Return the summary of the live record."""
        server, spec, containers = self._server, plan.spec, Containers(self._server, self._fleet.slug)
        with as_server_failure(), server.reporting():
            Supply(self._pool, self._watcher).deliver(server, plan.found.machine.identity, plan.recipe)
            self._pool.require_lock()
            labels = {FLEET_LABEL: self._fleet.slug, DEVICE_LABEL: SERVER, RESTORED_LABEL: ""}
            server.docker.create_volume(volume := containers.names.volume, labels=labels)
            options = ["--user=0", f"--mount=type=volume,source={volume},target={STATE},volume-nocopy"]
            arguments = {"devices": list(self._fleet.devices), "serving": serving, "owner": [spec.uid, spec.gid]}
            live = self._unpack(python_beside(spec.image, spec.security, options), {"state": STATE, **arguments})
            self.is_placed = True
            containers.create_candidate(spec, datetime.now(UTC).isoformat(timespec="milliseconds"))
            containers.promote()
            flush(server)
        return live

    def _unpack(self, python: list[str], arguments: dict[str, Any]) -> dict[str, Any]:
        self._watcher.say(SERVER, "sending the backup")
        command, sent = [*python, "-I", "-m", "meadow.server.restore", "unpack", json.dumps(arguments)], 0

        def advance(size: int) -> None:
            nonlocal sent
            self._watcher.advance(SERVER, "the backup", sent := sent + size, self._backup.size)

        with self._file.open("rb") as file:
            pieces = Throttle(self._fleet.deploy.bandwidth).pieces(file, advance)
            done = self._server.run('exec "$@"', *command, feed=pieces, limit=SLOW_DISK)
        if done.output.startswith('{"error"'):
            raise MeadowError(**json.loads(done.output)["error"])
        if not done.output.startswith('{"answer"'):
            problem = f"the backup could not be unpacked{last_lines(done.output + done.errors)}"
            raise MeadowError(problem, "Mend that, and run this again.", "host")
        return dict(json.loads(done.output)["answer"])

    def _not_connected(self, results: Mapping[str, Outcome]) -> dict[str, Outcome]:
        """Return a failure for each device that does not join the new server.

        A deploy cannot tell: the old server has the same keys, and server.address may still lead there.
        """
        waiting = {name for name in self._fleet.devices if results[name].status in ("changed", "unchanged")}
        if results[SERVER].error or not waiting:
            return {}
        desk, began, failures = running_desk(self._pool), time.monotonic(), dict[str, Outcome | MeadowError]()
        has_dialled = False
        while waiting := waiting - set(desk.ask("status")["online"]) - set(failures):
            if time.monotonic() - began > self._fleet.deploy.gate:
                problem = f"it has not joined this server at {self._fleet.server.address}"
                hint = "If the old server still has that address, stop it. Or set server.address, and run fleet deploy."
                failures |= dict.fromkeys(waiting, MeadowError(problem, hint, "gate"))
            elif time.monotonic() - began > DIAL_AFTER and not has_dialled:  # to fail early, and with the reason
                dialled, has_dialled = self._pool.each(waiting, self._dial), True
                failures |= {name: error for name, error in dialled.items() if error}
            time.sleep(0.5)
        return outcomes(failures)

    def _dial(self, host: Host) -> None:
        dial_server(host, Names(self._fleet.slug, host.name).current, self._fleet)
