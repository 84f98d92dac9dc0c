"""Starts and watches the server's processes: the SuperLink, nginx, and a run's ServerApp."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography.hazmat.primitives.asymmetric import ec

from meadow import formats
from meadow.errors import MeadowError, checked_flower_imports
from meadow.files import write_bytes
from meadow.flower.entry_points import SOCKET_VARIABLE, SUPERLINK
from meadow.keys import PRIVATE, Certificates
from meadow.process.children import Child, describe_exit, free_port, supervised_command
from meadow.runs.folder import RunFolder
from meadow.server.preloaded_loop import PreloadedLoop
from meadow.server.roster import Roster
from meadow.server.supervisor import Supervisor

if TYPE_CHECKING:
    from meadow.flower.control import Control

START_LIMIT = 300.0
SOCKET = "superlink.sock"  # in nginx's folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PublicEndpoint:
    """The port and the addresses at which devices reach nginx."""

    port: int
    addresses: Sequence[str]  # the names in the server's certificate


class Launcher:
    """The owner of the server's processes.

    `state` is durable, and `scratch` need not be. Without a public endpoint, `door`, only loopback reaches the server.
    """

    def __init__(
        self, state: Path, scratch: Path, roster: Roster, door: PublicEndpoint | None, logs: Path | None
    ) -> None:
        self._state, self._scratch, self._roster, self._endpoint, self._logs = state, scratch, roster, door, logs
        self._services: dict[str, Child] = {}
        self._registered: dict[str, tuple[ec.EllipticCurvePublicKey | None, int | None]] = {}
        self._supervisor: Supervisor | None = None
        self._preloaded: PreloadedLoop | None = None
        self._port = free_port()
        self.address = f"127.0.0.1:{self._port}"
        self.certificates = Certificates(state / "tls")
        formats.mark(state / "state.json", formats.SERVER_STATE)
        self.certificates.issue(door.addresses if door else ())

    @cached_property
    def _control(self) -> "Control":
        with checked_flower_imports():
            from meadow.flower.control import Control  # Flower loads here while the SuperLink starts

        return Control(self.address, self.certificates.ca)

    def start(self) -> None:
        """Start the SuperLink, and nginx if there is a public endpoint. Return once devices can join."""
        tls = self.certificates
        command = supervised_command(
            SUPERLINK,
            *("--host", "127.0.0.1", "--port", str(self._port), "--enable-supernode-auth"),
            *("--ssl-ca-certfile", tls.ca, "--ssl-certfile", tls.server, "--ssl-keyfile", tls.server_key),
            *("--isolation", "process"),  # we start the ServerApp, so we see its end and it cannot outlive us
        )
        environment = {"FLWR_HOME": str(self._scratch / "flower"), "FLWR_LOG_LEVEL": "WARNING"}
        folder = self._scratch / "nginx"
        if self._endpoint:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            environment[SOCKET_VARIABLE] = str(folder / SOCKET)
        self._services["SuperLink"] = Child(command, self._log("superlink"), environment)
        ends = time.monotonic() + START_LIMIT
        while not self._control.is_up():
            self._check_services()
            if time.monotonic() > ends:
                raise MeadowError(f"the SuperLink did not start in {START_LIMIT:g} s", "See its log.", "server_died")
            time.sleep(0.05)
        self._register_roster()
        if self._endpoint:
            from meadow.server.nginx import start_nginx  # it imports Flower too

            port, superlink = self._endpoint.port, f"unix:{SOCKET}"
            self._services["nginx"] = start_nginx(folder, port, superlink, tls, self._log("nginx"))

    def preload_loop(self) -> PreloadedLoop:
        """Start the round loop's process unless one is waiting. Between runs, this saves the next run some seconds."""
        if self._preloaded and self._preloaded.child.status() is not None:
            self._preloaded.close()
            self._preloaded = None
        if self._preloaded is None:
            arguments = ("--runtime-api-address", self.address, "--root-certificates", self.certificates.ca)
            environment = {
                "FLWR_HOME": str(self._scratch / "flower"),
                "MEADOW_ROSTER": str(self._roster.folder),
                "MEADOW_CACHE": str(self._state / "cache"),
            }
            token = ("--token-file", self._scratch / "token")
            self._preloaded = PreloadedLoop([*arguments, *token], environment, self._log("server"))
        return self._preloaded

    stand_by = preload_loop  # its released name

    def submit(self, run: RunFolder, unattended: bool = False) -> None:
        self._register_roster()
        self._supervisor = Supervisor(run, lambda: self._start_loop(run), self._control.stop_run, unattended)
        self._supervisor.tend()

    def tend(self) -> bool:
        """Return whether a run is in progress, or raise MeadowError if a service has died.

        Call this often: it also registers changes to the roster, and restarts a round loop that has died.
        """
        self._check_services()
        self._register_roster()
        if self._supervisor and not self._supervisor.tend():
            self._supervisor = None
        return self._supervisor is not None

    def online(self) -> list[str]:
        return self._control.online()

    @property
    def fleet_size(self) -> int:
        return len(self._registered)

    def close(self) -> None:
        if self._supervisor:
            self._supervisor.kill()
        if self._preloaded:
            self._preloaded.close()
        for child in self._services.values():
            child.kill()
        if "_control" in vars(self):
            self._control.close()

    def _start_loop(self, run: RunFolder) -> Child:
        run.server_log.touch()  # a full disk fails here, where the Supervisor can wait for room
        self.preload_loop().wait_until_loaded(START_LIMIT)  # on a slow server, the token would expire meanwhile
        write_bytes(self._scratch / "token", self._control.start_run().encode(), PRIVATE)
        preloaded, self._preloaded = self.preload_loop(), None
        return preloaded.start(run.path, run.server_log)

    def _check_services(self) -> None:
        for name, child in self._services.items():
            if (status := child.status()) is not None:
                raise MeadowError(f"{name} {describe_exit(status)}", f"See {child.log or 'the log'}.", "server_died")

    def _register_roster(self) -> None:
        if (keys := self._roster.keys_if_due()) is None:
            return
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
