"""Child processes that never outlive us."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

GRANDCHILD_LIMIT = 3.0


class Child:
    """A child process. Its standard input closes when we die, which `meadow.trainer.parent_watch` waits for."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path | None = None,
        environment: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.log = log
        with ExitStack() as stack:
            output = stack.enter_context(open_log(log)) if log else None
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=output or 2,  # our own output may be JSON
                stderr=subprocess.STDOUT,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **(environment or {})},
                pass_fds=pass_fds,
                start_new_session=True,  # Ctrl-C reaches only the parent, which then stops things in order
            )
        self.pid = self._process.pid

    def status(self, wait: float = 0) -> int | None:
        """Return the exit status, or None if the child is still running after `wait` seconds."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(wait)
        return None

    def kill(self) -> None:
        """Kill the child's process group, and wait briefly for its descendants. No stored state needs a clean exit."""
        if self._process.stdin is None or self._process.stdin.closed:
            return
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a dead group
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        self._process.stdin.close()
        wait_for_descendants(self.log)


def open_log(log: Path) -> IO[bytes]:
    """Open a child's log, with a lock that is held until the last process that inherits the file is gone."""
    output = log.open("ab")
    fcntl.flock(output, fcntl.LOCK_SH)
    return output


def wait_for_descendants(log: Path | None) -> None:
    ends = time.monotonic() + GRANDCHILD_LIMIT
    while log and _is_in_use(log) and time.monotonic() < ends:
        time.sleep(0.01)


def _is_in_use(log: Path) -> bool:
    try:
        with log.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def supervised_command(entry_point: str, *arguments: str | Path) -> list[str | Path]:
    """Return the command that runs `MODULE:FUNCTION` in a process which dies with its parent."""
    # -P: a file in the user's folder must not shadow a module
    return [sys.executable, "-P", "-m", "meadow.process.supervised_entry", entry_point, *arguments]


def describe_exit(status: int) -> str:
    return f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port
