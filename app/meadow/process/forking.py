"""Starts a child by forking it from a fork server, which has imported the child's modules already.

`fleet local` uses this to load the framework once. A forked child is like any `Child`: it has its own session, log and
environment, and dies with the process that asked for it. The other end is fork_server.py.
"""

import hashlib
import json
import os
import signal
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Self

from meadow.process.children import Child, open_log, wait_for_descendants

FOLDER_VARIABLE = "MEADOW_FORK_SERVERS"
MODULES_VARIABLE = "MEADOW_PRELOAD"
SET_BY_FLOWER = ("GRPC_VERBOSITY", "RAY_", "BROWSER_USE_")
# No import depends on the variables that start like this, so they can be set after the fork. All others must match.
READ_AFTER_IMPORT = ("MEADOW_", "FLWR_", "PYTHONUNBUFFERED", "TF_NUM_INTRAOP_THREADS", *SET_BY_FLOWER)
ROOM_FOR_COMMAND = " " * 1024  # an argument that each child overwrites, so that `ps` shows its own command
KILL_LIMIT = 60.0

Command = Sequence[str | Path]


class ForkServers:
    """Fork servers for this process and its descendants. Only Linux gets any: on macOS, forking is unsafe."""

    def __init__(self, folder: Path, log: Path) -> None:
        """`folder` is for their sockets, and must not exist yet."""
        self._folder, self._log = folder, log
        self._servers: dict[str, Child] = {}

    def __enter__(self) -> Self:
        self._folder.mkdir(mode=0o700)
        os.environ[FOLDER_VARIABLE] = str(self._folder)
        return self

    def __exit__(self, *_: object) -> None:
        os.environ.pop(FOLDER_VARIABLE, None)
        for server in self._servers.values():  # all first, since `kill` waits for every process that shares the log
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
        for server in self._servers.values():
            server.kill()

    def preload(self, modules: Sequence[str], environment: Mapping[str, str]) -> None:
        """Start importing the modules, for the children that `start_child` is later given the same arguments for."""
        if sys.platform != "linux" or (name := _socket_name(modules, environment)) in self._servers:
            return
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            try:
                with _short_path(self._folder / name) as path:
                    listener.bind(path)
            except OSError:  # some file systems hold no sockets
                return
            listener.listen(socket.SOMAXCONN)
            command = [sys.executable, "-P", "-m", "meadow.process.fork_server", str(listener.fileno())]
            environment = _read_at_import(environment) | {MODULES_VARIABLE: " ".join(modules)}
            self._servers[name] = Child([*command, ROOM_FOR_COMMAND], self._log, environment, [listener.fileno()])


class ForkedChild:
    """A fork server's child. Its connection carries its process id, and later its exit status."""

    def __init__(self, connection: socket.socket, stdin: int, log: Path | None) -> None:
        self.log = log
        self.pid: int | None = None  # until the fork server has loaded its modules
        self._connection, self._stdin = connection, os.fdopen(stdin, "wb")
        self._status: int | None = None

    def status(self, wait: float = 0) -> int | None:
        """Return the exit status, or None if the child is still running after `wait` seconds."""
        with suppress(BlockingIOError, TimeoutError):
            while self._status is None:
                self._connection.settimeout(wait)
                news = {"status": -signal.SIGKILL.value}  # if the fork server is gone too, nobody knows better
                with suppress(ConnectionError):
                    news = json.loads(self._connection.recv(100) or "null") or news
                self.pid, self._status = news.get("pid", self.pid), news.get("status")
        return self._status

    def kill(self) -> None:
        """Kill the child's process group, and wait briefly for its descendants."""
        if self._stdin.closed:
            return
        self.status()
        self._stdin.close()  # this ends a child that has not been forked yet
        if self.pid:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.status(KILL_LIMIT)
            wait_for_descendants(self.log)
        self._status = -signal.SIGKILL if self._status is None else self._status
        self._connection.close()


def start_child(
    modules: Sequence[str],
    command: Command,
    log: Path | None,
    environment: Mapping[str, str],
    pass_fds: Sequence[int] = (),
) -> Child | ForkedChild:
    """Fork the child if a fork server has these modules and this environment. Otherwise start it as usual.

    To be forked, `command` must be this Python followed by a file, or by `-P -m MODULE`. This never waits for imports.
    """
    if sys.platform == "linux" and (folder := os.environ.get(FOLDER_VARIABLE)) and command[0] == sys.executable:
        with suppress(OSError):
            return _fork(Path(folder, _socket_name(modules, environment)), command, log, environment, pass_fds)
    return Child(command, log, environment, pass_fds)


def _fork(
    server: Path, command: Command, log: Path | None, environment: Mapping[str, str], pass_fds: Sequence[int]
) -> ForkedChild:
    late = {name: value for name, value in {**os.environ, **environment}.items() if name.startswith(READ_AFTER_IMPORT)}
    request = {"command": list(map(str, command)), "environment": late, "folder": str(Path.cwd()), "fds": [*pass_fds]}
    with ExitStack() as sent, ExitStack() as kept:
        connection = kept.enter_context(closing(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)))
        connection.connect(sent.enter_context(_short_path(server)))
        output = sent.enter_context(open_log(log)).fileno() if log else 2
        theirs, ours = os.pipe()
        sent.callback(os.close, theirs)
        kept.callback(os.close, ours)
        socket.send_fds(connection, [json.dumps(request).encode()], [theirs, output, output, *pass_fds])
        kept.pop_all()
    return ForkedChild(connection, ours, log)


def _socket_name(modules: Sequence[str], environment: Mapping[str, str]) -> str:
    """Return a digest of all that can change what importing the modules does."""
    facts = [modules, _read_at_import({**os.environ, **environment}), sorted(os.sched_getaffinity(0))]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _read_at_import(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not name.startswith(READ_AFTER_IMPORT)}


@contextmanager
def _short_path(file: Path) -> Iterator[str]:
    """Yield another path to the file, since a socket's path is limited to about 100 bytes."""
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{file.name}"
    finally:
        os.close(folder)
