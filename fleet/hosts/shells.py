"""Starts a shell script on this machine or over SSH. Either way the result is a stream and an exit status."""

import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from shlex import quote
from typing import Protocol

import paramiko

from fleet.errors import Offline, last_lines
from fleet.ssh.connect import Connector
from fleet.ssh.resolve import Target
from meadow.errors import MeadowError

PIECE = 1 << 18
BEGIN = b"meadow-begins\n"
EXIT_LIMIT = 60


@dataclass
class Process:
    stream: socket.socket | paramiko.Channel  # its standard input and output
    wait: Callable[[], tuple[int, str]]  # once its output has ended: the exit status and the standard error
    close: Callable[[], None]

    def output(self) -> Iterator[bytes]:
        return iter(lambda: self.stream.recv(PIECE), b"")

    def end_input(self) -> None:
        with suppress(OSError):
            self.stream.shutdown(socket.SHUT_WR)


class Shell(Protocol):
    def start(self, script: str, limit: float | None) -> Process:
        """Start a script. Reading or writing raises TimeoutError after `limit` seconds without progress."""

    def is_alive(self) -> bool: ...

    def disconnect(self) -> None:
        """Close the connection. The next script connects again."""


class LocalShell:
    def start(self, script: str, limit: float | None) -> Process:
        ours, theirs = socket.socketpair()
        errors = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            child = subprocess.Popen(["sh", "-c", script], stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=errors)
        ours.settimeout(limit)

        def wait() -> tuple[int, str]:
            status = child.wait()
            errors.seek(0)
            return status, errors.read().decode(errors="replace")

        def close() -> None:
            with suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)
            child.terminate()
            child.wait()
            ours.close()
            errors.close()

        return Process(ours, wait, close)

    def is_alive(self) -> bool:
        return True

    def disconnect(self) -> None:
        return


class SshShell:
    def __init__(self, target: Callable[[], Target], connector: Connector) -> None:
        self._target = target
        self._connector = connector
        self._transport: paramiko.Transport | None = None
        self._lock = threading.Lock()

    def start(self, script: str, limit: float | None) -> Process:
        with self._lock:
            transport = self._transport = self._transport or self._connector.connect(self._target())
        channel = transport.open_session(timeout=EXIT_LIMIT)
        channel.settimeout(EXIT_LIMIT)
        # Any login shell can run this. The marker separates the output of its start-up files from ours.
        channel.exec_command(f"sh -c {quote(f'echo {BEGIN.decode()}{script}')}")
        received = b""
        while not received.endswith(BEGIN):
            if not (more := channel.recv(1)):
                if not transport.is_active():
                    raise Offline("the connection was lost")
                printed = (received + channel.recv_stderr(PIECE)).decode(errors="replace")
                raise MeadowError(
                    f"the login gives no shell{last_lines(printed)}", "Log in with ssh to see why.", "login"
                )
            received += more
        channel.settimeout(limit)

        def wait() -> tuple[int, str]:
            errors = b"".join(iter(lambda: channel.recv_stderr(PIECE), b""))
            channel.status_event.wait(EXIT_LIMIT)
            if channel.exit_status == -1 and not transport.is_active():
                raise Offline("the connection was lost")
            return channel.exit_status, errors.decode(errors="replace")

        def close() -> None:
            with suppress(OSError, EOFError):
                channel.close()

        return Process(channel, wait, close)

    def is_alive(self) -> bool:
        return self._transport is not None and self._transport.is_active()

    def disconnect(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            transport.close()
