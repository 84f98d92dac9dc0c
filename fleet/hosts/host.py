"""Runs scripts on one machine of the fleet.

Scripts are fixed text: user input reaches them only as $1, $2 and so on.
"""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import paramiko
import urllib3

import docker
from fleet.errors import Offline, last_lines
from fleet.hosts.engine import Engine, Refusal
from fleet.hosts.shells import Process, Shell
from fleet.ssh.prompts import Prompts
from meadow.errors import MeadowError

LIMIT = 120.0
PATH = 'export LC_ALL=C PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin:/snap/bin"'
LINK_ERRORS = (OSError, EOFError, paramiko.SSHException, urllib3.exceptions.HTTPError, docker.errors.DockerException)


class Result(NamedTuple):
    status: int
    output: str
    errors: str

    def or_fail(self, what: str, hint: str) -> str:
        if self.status:
            raise MeadowError(f"{what}{last_lines(self.output + self.errors)}", hint, "host")
        return self.output


class Host:
    def __init__(self, name: str, shell: Shell, prompts: Prompts, login: str | None) -> None:
        self.name = name
        self.login = login  # None for this machine
        self._shell = shell
        self._prompts = prompts
        self._engine: Engine | None = None
        self._sudo: tuple[str, bytes] | None = None

    @property
    def docker(self) -> Engine:
        self._engine = self._engine or Engine(lambda: self.start("exec docker system dial-stdio", limit=None))
        return self._engine

    def start(self, script: str, *arguments: object, limit: float | None = LIMIT) -> Process:
        return self._shell.start(f"{PATH}\nset -- {shlex.join(map(str, arguments))}\n{script}", limit)

    def run(self, script: str, *arguments: object, feed: Iterable[bytes] = (), limit: float = LIMIT) -> Result:
        """Run a script to its end. `limit` is the longest silence in seconds, not the total time."""
        with self.reporting(), closing(self.start(script, *arguments, limit=limit)) as process:
            for piece in feed:
                try:
                    process.stream.sendall(piece)
                except TimeoutError:
                    raise
                except OSError:  # the script has ended, and its status says why
                    break
            process.end_input()
            output = bytearray()
            with suppress(ConnectionResetError):  # the script left some of its input unread
                for piece in process.output():
                    output += piece
            status, errors = process.wait()
            return Result(status, output.decode(errors="replace"), errors)

    def sudo(self, script: str, *arguments: object, limit: float = LIMIT) -> Result:
        """Run a script as root. Its standard input is empty, so that it can never read the password as data."""
        prefix, password = self._sudo = self._sudo or self._sudo_method()
        as_root = f"exec </dev/null\n{PATH}\n{script}"
        return self.run(f'{prefix} sh -c {shlex.quote(as_root)} sh "$@"', *arguments, feed=[password], limit=limit)

    def require_link(self) -> None:
        """Raise Offline if the connection is lost. Docker's client cannot tell that from any other failure."""
        self.run("true")

    def disconnect(self) -> None:
        if self._engine:
            self._engine.close()
        self._engine = None
        self._shell.disconnect()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn the errors of the SSH and Docker libraries into MeadowError."""
        try:
            yield
        except Refusal as refusal:
            hint = "Mend that on the host, and run this again."
            raise MeadowError(f"Docker refused: {refusal.explanation}", hint, "docker") from refusal
        except LINK_ERRORS as error:
            if isinstance(error, OSError) and error.filename:
                raise MeadowError.from_os_error(error) from error
            # Paramiko raises EOFError for a failed write, which can come before it notices the loss.
            if not self._shell.is_alive() or (self.login and isinstance(error, EOFError)):
                raise Offline("the connection was lost") from error
            if isinstance(error, TimeoutError):
                raise Offline("it stopped answering") from error
            raise MeadowError(f"it does not answer as it should: {error}", "See fleet doctor.", "host") from error

    def _sudo_method(self) -> tuple[str, bytes]:
        """Return the command prefix that gives root, and the password to feed it."""
        found = self.run('[ "$(id -u)" = 0 ] && echo root || { command -v sudo >/dev/null && sudo -n true; }')
        if found.status == 0:
            return ("" if found.output else "sudo -n"), b""
        if not found.errors:
            raise MeadowError("this needs root, and sudo is missing", "Install sudo, or log in as root.", "sudo")
        prefix, refusals = "sudo -S -k -p ''", [""]

        def fits(password: str) -> bool:
            result = self.run(f"{prefix} true", feed=[password.encode() + b"\n"])
            refusals.append(result.errors)
            return result.status == 0

        password = os.environ.get("FLEET_SUDO_PASSWORD")
        if not password or not fits(password):
            user = self.run("id -un").output.strip()
            password = self._prompts.unlock(f"sudo {user}", f"sudo password of {user} on {self.name}", fits)
        if password is None:
            problem = f"sudo refuses{last_lines(refusals[-1])}" if refusals[-1] else "sudo asks for a password"
            raise MeadowError(problem, "Run this on a terminal, or put the password in FLEET_SUDO_PASSWORD.", "sudo")
        return prefix, password.encode() + b"\n"
