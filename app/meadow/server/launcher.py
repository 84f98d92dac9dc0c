"""Starts and watches the server's processes: the SuperLink, nginx, and a run's ServerApp."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec

from meadow import formats
from meadow.errors import MeadowError
from meadow.files import write_bytes, write_json
from meadow.flower.control import SERVERAPP, SUPERLINK, Control
from meadow.keys import PRIVATE, Certificates
from meadow.processes import Child, describe_exit, free_port, tethered
from meadow.server.nginx import start_nginx
from meadow.server.roster import Roster
from meadow.server.run_folder import UNFINISHED, RunFolder

START_LIMIT = 300.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Door:
    """Where nginx lets devices in."""

    port: int
    addresses: Sequence[str]  # what they dial, for the certificate


@dataclass(frozen=True)
class Active:
    run: RunFolder
    flower_run_id: int
    server_app: Child


class Launcher:
    """`state` is durable, and `scratch` need not be. Without a door, only loopback reaches the server."""

    def __init__(self, state: Path, scratch: Path, roster: Roster, door: Door | None, logs: Path | None) -> None:
        self._state, self._scratch, self._roster, self._door, self._logs = state, scratch, roster, door, logs
        self._services: dict[str, Child] = {}
        self._registered: dict[str, tuple[ec.EllipticCurvePublicKey | None, int | None]] = {}
        self._active: Active | None = None
        self._port = free_port()
        self.address = f"127.0.0.1:{self._port}"
        self.certificates = Certificates(state / "tls")
        _mark_format(state)
        self.certificates.issue(door.addresses if door else ())
        self._control = Control(self.address, self.certificates.ca)

    def start(self) -> None:
        """Returns once devices can join."""
        tls = self.certificates
        command = tethered(
            SUPERLINK,
            *("--host", "127.0.0.1", "--port", str(self._port), "--enable-supernode-auth"),
            *("--ssl-ca-certfile", tls.ca, "--ssl-certfile", tls.server, "--ssl-keyfile", tls.server_key),
            *("--isolation", "process"),  # we start the ServerApp, so we see its end and it cannot outlive us
        )
        environment = {"FLWR_HOME": str(self._scratch / "flower"), "FLWR_LOG_LEVEL": "WARNING"}
        self._services["SuperLink"] = Child(command, self._log("superlink"), environment)
        ends = time.monotonic() + START_LIMIT
        while not self._control.is_up():
            self._check_services()
            if time.monotonic() > ends:
                raise MeadowError(f"the SuperLink did not start in {START_LIMIT:g} s", "See its log.", "server_died")
            time.sleep(0.05)
        self._register_roster()
        if self._door:
            folder = self._scratch / "nginx"
            self._services["nginx"] = start_nginx(folder, self._door.port, self.address, tls, self._log("nginx"))

    def submit(self, run: RunFolder) -> None:
        self._register_roster()
        flower_run_id, token = self._control.start_run()
        write_bytes(token_file := self._scratch / "token", token.encode(), PRIVATE)
        command = tethered(
            SERVERAPP,
            *("--runtime-api-address", self.address, "--root-certificates", self.certificates.ca),
            *("--token-file", token_file),
        )
        environment = {
            "FLWR_HOME": str(self._scratch / "flower"),
            "MEADOW_RUN": str(run.path),
            "MEADOW_ROSTER": str(self._roster.folder),
            "MEADOW_CACHE": str(self._state / "cache"),
        }
        self._active = Active(run, flower_run_id, Child(command, run.logs / "server.log", environment))

    def tend(self) -> bool:
        """Call it often. Says whether a run is going on, and raises MeadowError if a service has died."""
        self._check_services()
        self._register_roster()
        if self._active is None:
            return False
        active, status = self._active, self._active.server_app.status()
        if status is None and active.run.read()["status"] in UNFINISHED and not active.run.stop_request.exists():
            return True
        active.server_app.kill()
        if active.run.read()["status"] in UNFINISHED:
            if status is None:
                active.run.update(status="stopped")
            else:
                message = f"the server's round loop {describe_exit(status)}"
                active.run.fail(MeadowError(message, f"See {active.server_app.log}.", "server_died"))
        self._control.stop_run(active.flower_run_id)
        self._active = None
        return False

    def online(self) -> list[str]:
        return self._control.online()

    def close(self) -> None:
        if self._active:
            self._active.server_app.kill()
        for child in self._services.values():
            child.kill()
        self._control.close()

    def _check_services(self) -> None:
        for name, child in self._services.items():
            if (status := child.status()) is not None:
                raise MeadowError(f"{name} {describe_exit(status)}", f"See {child.log or 'the log'}.", "server_died")

    def _register_roster(self) -> None:
        keys = {name: self._roster.key(name) for name in self._roster.names()}
        for name, (key, node_id) in list(self._registered.items()):
            if name not in keys or keys[name] != key:
                del self._registered[name]
                if node_id is not None:
                    self._control.unregister(node_id)
        for name in sorted(keys.keys() - self._registered.keys()):
            key = keys[name]
            node_id = None if key is None else self._control.register(name, key)
            self._registered[name] = key, node_id
            if node_id is None:
                log.warning("%s is not an ECDSA public key of that device's own", self._roster.path(name))

    def _log(self, name: str) -> Path | None:
        return self._logs and self._logs / f"{name}.log"


def _mark_format(state: Path) -> None:
    marker = state / "state.json"
    if marker.exists():
        formats.read_versioned(marker, formats.SERVER_STATE)
    else:
        state.mkdir(parents=True, exist_ok=True)
        write_json(marker, {"format": formats.SERVER_STATE})
