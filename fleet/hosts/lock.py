"""One change to a fleet at a time. The lock is a file on the server, kept by a shell that ends when we do."""

import getpass
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime

from fleet.hosts.host import LINK_ERRORS, Host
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
while read -r _ && ours "$2"; do touch "$lock"; done
"""


@contextmanager
def fleet_lock(server: Host, slug: str, action: str) -> Iterator[None]:
    since = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
    holder = f"{getpass.getuser()}@{socket.gethostname()}, for {action} since {since} (process {os.getpid()})"
    with server.reporting():
        process = server.start(HOLD, slug, holder, EXPIRES_AFTER_MINUTES)
        answer = next(process.output(), b"").decode(errors="replace").strip()
    released = threading.Event()

    def renew() -> None:
        with suppress(*LINK_ERRORS):
            while not released.wait(RENEW_EVERY):
                process.stream.sendall(b"\n")

    with closing(process):
        if answer != "taken":
            hint = f"Wait for it. The lock expires {EXPIRES_AFTER_MINUTES} minutes after its holder was last heard."
            raise MeadowError(f"the fleet is locked by {answer or 'a file in /tmp/meadow-locks'}", hint, "locked")
        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            released.set()
            with suppress(*LINK_ERRORS):
                process.end_input()
                list(process.output())  # so that the next command finds it free
