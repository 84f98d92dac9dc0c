"""Switches a host to another container. If that container fails the gate, the one before it is started again."""

import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fleet.config.sections import SERVER
from fleet.deploy.containers import Containers
from fleet.deploy.gate import Gate, train_convolution
from fleet.deploy.spec import Spec
from fleet.errors import Offline, last_lines
from fleet.exec_rpc import as_server_failure, desk
from fleet.facts.survey import read_server_keys
from fleet.hosts.disk import flush
from fleet.hosts.host import Host
from fleet.hosts.names import Names
from fleet.hosts.pool import HostPool
from fleet.hosts.watcher import Watcher
from meadow.errors import MeadowError
from meadow.frameworks import FRAMEWORKS

RETRY_EVERY = 5
SERVER_SESSIONS = 4  # sshd allows ten sessions per connection


class Switch:
    def __init__(self, crew: HostPool, watcher: Watcher) -> None:
        self._fleet, self._server, self._watcher = crew.fleet, crew[SERVER], watcher
        self._desk = desk(self._server, Names(self._fleet.slug, SERVER).current)
        self._server_sessions = threading.Semaphore(SERVER_SESSIONS)
        self._began = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._ca: bytes | None = None
        self._roster: dict[str, bytes] = {}

    def learn_keys(self) -> None:
        """Read the server's CA certificate and roster. Call this once the server is up, before switching any device."""
        with as_server_failure(), self._server.reporting():
            self._ca, self._roster = read_server_keys(self._server, self._desk.container)

    def to_new(self, host: Host, spec: Spec) -> dict[str, Any]:
        containers = Containers(host, self._fleet.slug)
        containers.remove(containers.names.candidate)
        containers.create_candidate(spec, self._began)
        containers.clear_unsigned_code(spec)
        details = self._start_and_check(containers, containers.names.candidate)
        containers.promote()
        flush(host)
        return details

    def to_current(self, host: Host) -> dict[str, Any]:
        containers = Containers(host, self._fleet.slug)
        containers.remove(containers.names.candidate)
        details = self._start_and_check(containers, containers.names.current)
        flush(host)
        return details

    def to_previous(self, host: Host) -> dict[str, Any]:
        containers = Containers(host, self._fleet.slug)
        containers.remove(containers.names.candidate)
        details = self._start_and_check(containers, containers.names.previous)
        containers.exchange()
        flush(host)
        return details

    def revoke(self, name: str) -> None:
        self._desk.ask("revoke", name=name)

    def _start_and_check(self, containers: Containers, name: str) -> dict[str, Any]:
        host = containers.host
        self._watcher.say(host.name, "starting")
        try:
            with host.reporting():
                containers.start(name, None if host.name == SERVER else self._ca)
                return self._pass_gate(host, name)
        except MeadowError as failure:
            message, hint, code = failure.message, failure.hint, failure.code
            if isinstance(failure, Offline):  # training may have crashed the board, so stop before risking others
                message, code = f"it went offline at the gate: {message}", "gate"
                hint = "Check its power supply and its memory with fleet doctor, and deploy again."
                self._wait_for_return(host)
            elif "already allocated" in message or "address already in use" in message:
                hint = "If another fleet or program has the port, give server.address another, as in NAME:9443."
                if f":{self._fleet.server.metrics_port}" in re.findall(r":\d+", message):
                    hint = "Another program has that port. Give server.metrics_port another."
            message += self._roll_back(containers, name)
            raise MeadowError(message, hint, "gate" if code == "input" else code) from failure

    def _pass_gate(self, host: Host, name: str) -> dict[str, Any]:
        gate = Gate(host, name, self._fleet)
        if host.name == SERVER:
            gate.server_is_up()
            return {}
        key = gate.public_key()
        convolution = _in_background(partial(train_convolution, host, name, self._fleet))  # while the node joins
        if key != self._roster.get(host.name):
            with self._server_sessions, as_server_failure():
                self._desk.ask("enrol", name=host.name, key=key.decode())
        gate.node_is_online()
        trains = self._fleet.devices[host.name].has_framework
        step = "training a small convolution" if trains else f"loading {FRAMEWORKS[self._fleet.framework].runtime}"
        self._watcher.say(host.name, f"online; {step}")
        return convolution.result()

    def _wait_for_return(self, host: Host) -> None:
        self._watcher.say(host.name, "went offline; waiting to roll it back")
        ends = time.monotonic() + self._fleet.deploy.gate
        while time.monotonic() < ends:
            host.disconnect()
            with suppress(MeadowError), host.reporting():
                host.docker.ping()
                return
            time.sleep(RETRY_EVERY)

    def _roll_back(self, containers: Containers, failed: str) -> str:
        """Restart the container that served before, and return text to add to the error message."""
        names, host, log, aftermath = containers.names, containers.host, "", ""
        try:
            with host.reporting():
                log = containers.log(failed)
                if failed != names.current:
                    containers.stop()
                    containers.remove(names.candidate)
                    if host.docker.find(names.current):
                        containers.start(names.current)
                        aftermath = "\n  It was rolled back."
        except MeadowError as error:
            aftermath = f"\n  It could not be rolled back: {error.message}"
        return aftermath + (f"\n  The container's log:{last_lines(log, 20)}" if log else "")


def _in_background(check: Callable[[], dict[str, Any]]) -> Future[dict[str, Any]]:
    """Run a check in a thread that nothing waits for. If an earlier check fails, the rollback ends this one."""
    future = Future[dict[str, Any]]()

    def run() -> None:
        try:
            future.set_result(check())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
