"""The fleet's hosts, connected on first use and worked on in parallel."""

import resource
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from multiprocessing.pool import ThreadPool
from types import TracebackType
from typing import Self, TypeVar

from fleet.config.sections import SERVER, Fleet
from fleet.hosts.host import Host
from fleet.hosts.lock import Lock
from fleet.hosts.shells import LocalShell, SshShell
from fleet.ssh.connect import Connector
from fleet.ssh.prompts import Prompts
from fleet.ssh.resolve import resolve
from meadow.errors import MeadowError

OPEN_FILES = 8192  # each host takes three, and a Mac's default limit is 256

Value = TypeVar("Value")


class HostPool:
    """The server and the devices, by name. Parameters named `crew` take one of these."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.lock: Lock | None = None  # set while a command changes the fleet
        self._prompts = Prompts()
        self._connector = Connector(self._prompts)
        self._hosts: dict[str, Host] = {}
        self.this_machine = Host("this machine", LocalShell(), self._prompts, None)
        self.enlist(SERVER, fleet.server.ssh)
        for name, device in fleet.devices.items():
            self.enlist(name, device.ssh)

    def __enter__(self) -> Self:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, OPEN_FILES), hard))
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        for host in (self.this_machine, *self._hosts.values()):
            host.disconnect()
        self._connector.close()

    def __getitem__(self, name: str) -> Host:
        return self._hosts[name]

    def enlist(self, name: str, login: str | None) -> Host:
        """Add a host to the pool, and return it."""
        self._hosts[name] = self.new_host(name, login)
        return self._hosts[name]

    def new_host(self, name: str, login: str | None) -> Host:
        """Return a host with a connection of its own, outside the pool."""
        if login is None:
            return Host(name, LocalShell(), self._prompts, None)
        target = cache(partial(resolve, login, self.fleet.ssh_config))
        return Host(name, SshShell(target, self._connector), self._prompts, login)

    @property
    def prompts(self) -> Prompts:
        """What asks the user for passphrases, and remembers them."""
        return self._prompts

    def require_lock(self) -> None:
        """Raise MeadowError if this command took the fleet's lock and has lost it."""
        if self.lock:
            self.lock.require()

    def each(self, names: Iterable[str], work: Callable[[Host], Value]) -> dict[str, Value | MeadowError]:
        """Run `work` on the hosts in parallel, and return each one's result or error.

        A failure does not stop the other hosts. Ctrl-C does not wait for them.
        """

        def attempt(name: str) -> Value | MeadowError:
            try:
                self.require_lock()
                with self[name].reporting():
                    return work(self[name])
            except MeadowError as error:
                return error

        names = list(names)
        with ThreadPool(max(1, min(len(names), self.fleet.deploy.parallel))) as threads:
            return dict(zip(names, threads.map(attempt, names, chunksize=1), strict=True))
