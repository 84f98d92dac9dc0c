"""Keeps a run's round loop going: restarts the loop after it dies, and once a full disk has room."""

import logging
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from meadow.errors import MeadowError
from meadow.process.children import Child, describe_exit
from meadow.runs.folder import RunFolder
from meadow.runs.history import Progress
from meadow.runs.record import UNFINISHED

DEATHS = 3  # the run fails when the loop has died this often in one round
ROOM = 1 << 20  # this much more free space is worth another try
RETRY_FULL_DISK = 60.0  # a quota does not show as free space

log = logging.getLogger(__name__)


class FullDisk(NamedTuple):
    free: int
    since: float


class Supervisor:
    def __init__(
        self, run: RunFolder, start: Callable[[], Child], finish: Callable[[], None], unattended: bool
    ) -> None:
        """`start` starts the loop, and `finish` is called after each end. Only an `unattended` run waits for room."""
        self._run, self._start, self._finish, self._unattended = run, start, finish, unattended
        self._loop: Child | None = None
        self._full: FullDisk | None = None
        self._died_after: list[int] = []

    def tend(self) -> bool:
        """Start, restart or stop the loop as needed, and return whether the run is still in progress."""
        try:
            return self._tend()
        except OSError as error:
            if not self._unattended or MeadowError.from_os_error(error).code != "disk":
                raise
            self._wait_for_room()
            return True

    def kill(self) -> None:
        if self._loop:
            self._loop.kill()

    def _tend(self) -> bool:
        run, status = self._run, self._loop.status() if self._loop else None
        if self._loop and (status is not None or run.stop_request.exists() or not self._is_unfinished()):
            self.kill()
            self._loop = None
            self._finish()
        if self._loop:
            return True
        if self._is_unfinished():
            if run.stop_request.exists():
                run.update(status="stopped")
            elif status is not None:
                self._after_death(status)
            elif self._has_room():
                run.disk_full.unlink(missing_ok=True)
                if run.read()["status"] == "running":  # downtime must not count towards a round's duration
                    run.update(launched=time.time())
                self._loop, self._full = self._start(), None
        return self._is_unfinished()

    def _after_death(self, status: int) -> None:
        run = self._run
        if run.disk_full.exists():
            if not self._unattended:
                raise MeadowError(run.lack_of_room(), "Free some space there.", "disk")
            self._wait_for_room()
            return
        self._died_after.append(completed := run.read()["rounds_completed"])
        death = f"round loop {describe_exit(status)}"
        if self._died_after.count(completed) < DEATHS:
            Progress(run).notice(f"The server's {death}, and starts again")
        else:
            run.fail(MeadowError(f"the server's {death}, {DEATHS} times", f"See {run.server_log}.", "server_died"))

    def _wait_for_room(self) -> None:
        if self._full is None:
            log.warning("Run %s waits: %s", self._run.path.name, self._run.lack_of_room())
        self._full = FullDisk(self._free(), time.monotonic())
        with suppress(OSError):
            self._run.disk_full.touch()

    def _has_room(self) -> bool:
        full = self._full
        return not full or self._free() > full.free + ROOM or time.monotonic() > full.since + RETRY_FULL_DISK

    def _free(self) -> int:
        return shutil.disk_usage(self._run.path).free

    def _is_unfinished(self) -> bool:
        return self._run.read()["status"] in UNFINISHED
