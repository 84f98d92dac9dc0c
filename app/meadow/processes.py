"""Child processes that never outlive us."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path


class Child:
    """Its standard input is a lifeline: see `meadow.trainer.lifeline`."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path | None = None,
        environment: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.log = log
        with ExitStack() as stack:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=stack.enter_context(log.open("ab")) if log else 2,  # our own output may be JSON
                stderr=subprocess.STDOUT,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **(environment or {})},
                pass_fds=pass_fds,
                start_new_session=True,  # Ctrl-C reaches only the parent, which then stops things in order
            )
        self.pid = self._process.pid

    def status(self, wait: float = 0) -> int | None:
        """The exit status, or None if it is still running after `wait` seconds."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(wait)
        return None

    def kill(self) -> None:
        """Also kills what it started. Nothing that we store needs a graceful exit."""
        if self._process.stdin is None or self._process.stdin.closed:
            return
        with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a dead group
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        self._process.stdin.close()


def tethered(entry_point: str, *arguments: str | Path) -> list[str | Path]:
    # -P: a file in the user's folder must not shadow a module
    return [sys.executable, "-P", "-m", "meadow.tether", entry_point, *arguments]


def describe_exit(status: int) -> str:
    return f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port
