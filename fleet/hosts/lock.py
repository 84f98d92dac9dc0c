"""Allows one change to a fleet at a time. The lock is a file on the server, held by a shell that ends with us."""

import getpass
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime

from fleet.hosts.host import LINK_ERRORS, Host
from fleet.hosts.shells import Process
from meadow.errors import MeadowError

RENEW_EVERY = 20
EXPIRES_AFTER_MINUTES = 2

# The folder is open to all, so that one operator can clear what another has left.
HOLD = """
folder=/tmp/meadow-locks; lock=$folder/$1
mkdir -m 777 $folder 2>/dev/null
find "$lock" -mmin "+$3" -exec rm -f {} + 2>/dev/null
if ! (set -C; umask 022; printf '%s\\n' "$2" >"$lock") 2>/dev/null; then cat "$lock"; exit; fi
ours() { [ "$(cat "$lock")" = "$1" ]; }
trap 'ours "$2" && rm -f "$lock"' EXIT
trap exit HUP INT TERM PIPE
echo taken
while read -r _ && ours "$2"; do touch "$lock"; echo renewed; done
"""


class Lock:
    """A lock that we have taken. It is lost if its connection drops, or if this machine sleeps until it expires."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._mutex = threading.Lock()
        self._is_held = True

    def renew(self) -> bool:
        """Renew the lock, and return whether it is still ours."""
        with self._mutex:
            if self._is_held:
                self._is_held = False
                with suppress(*LINK_ERRORS):
                    self._process.stream.sendall(b"\n")
                    self._is_held = bool(next(self._process.output(), b""))
            return self._is_held

    def require(self) -> None:
        if not self.renew():
            problem = "the lock on the fleet was lost, so another command may be changing it"
            raise MeadowError(problem, "Check the connection to the server, and run this again.", "lock_lost")

    def release(self) -> None:
        with self._mutex, suppress(*LINK_ERRORS):
            was_held, self._is_held = self._is_held, False
            self._process.end_input()
            if was_held:
                list(self._process.output())  # wait, so that the next command finds the lock free


@contextmanager
def fleet_lock(server: Host, slug: str, action: str) -> Iterator[Lock]:
    since = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
    holder = f"{getpass.getuser()}@{socket.gethostname()}, for {action} since {since} (process {os.getpid()})"
    with server.reporting():
        process = server.start(HOLD, slug, holder, EXPIRES_AFTER_MINUTES)
        answer = next(process.output(), b"").decode(errors="replace").strip()
    lock, released = Lock(process), threading.Event()

    def keep_renewing() -> None:
        while not released.wait(RENEW_EVERY) and lock.renew():
            pass

    with closing(process):
        if answer != "taken":
            hint = f"Wait for it. The lock expires {EXPIRES_AFTER_MINUTES} minutes after its holder was last heard."
            raise MeadowError(f"the fleet is locked by {answer or 'a file in /tmp/meadow-locks'}", hint, "locked")
        threading.Thread(target=keep_renewing, daemon=True).start()
        try:
            yield lock
        finally:
            released.set()
            lock.release()
