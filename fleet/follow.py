"""Reads what a run's folder has gained since the last look."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from meadow.server.progress import NOTICES, NOW
from meadow.server.run_folder import RunFolder


class Follower:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._notices = Tail(run.logs / NOTICES)
        self._rounds = Tail(run.rounds)
        self._stale = self._read_now()  # an earlier launch's
        self.notices()
        self.rounds()

    def notices(self) -> list[str]:
        return [notice["text"] for notice in self._notices.read()]

    def rounds(self) -> list[dict[str, Any]]:
        return self._rounds.read()

    def now(self) -> dict[str, Any] | None:
        now = self._read_now()
        if now == self._stale:
            return None
        self._stale = None
        return now

    def _read_now(self) -> dict[str, Any] | None:
        with suppress(FileNotFoundError, ValueError):
            now: dict[str, Any] = json.loads((self._run.logs / NOW).read_bytes())
            return now
        return None


class Tail:
    """A file of JSON lines that grows, and that a resumed run may replace with a shorter one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version: tuple[int, int] | None = None
        self._seen: set[int] = set()

    def read(self) -> list[dict[str, Any]]:
        if not self._path.exists():
            return []
        status = self._path.stat()
        if (version := (status.st_size, status.st_mtime_ns)) == self._version:
            return []
        self._version = version
        new = []
        for line in self._path.read_bytes().split(b"\n")[:-1]:
            if hash(line) not in self._seen:
                self._seen.add(hash(line))
                with suppress(ValueError):  # cut short by a crash
                    new.append(json.loads(line))
        return new
