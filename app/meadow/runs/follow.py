"""Reads a run's folder as it grows, for whoever shows its progress."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from meadow.runs.folder import RunFolder
from meadow.runs.history import NOTICES, NOW
from meadow.runs.record import UNFINISHED


class Follower:
    """Follows a run from a given number of rounds and of notices, or else from the present."""

    def __init__(self, run: RunFolder, rounds: int | None = None, notices: int | None = None) -> None:
        self._run = run
        self._rounds = len(run.read_rounds()) if rounds is None else rounds
        self._notices = len(self._read_notices()) if notices is None else notices
        self._rounds_size = -1
        self._told_of_disk = False

    def news(self) -> dict[str, Any]:
        """Return what is new since the last call, and the `position` at which another follower could take over."""
        status = self._run.read()["status"]  # first, so that a final status comes with every line
        lines = []
        if (size := _size(self._run.rounds)) != self._rounds_size:
            if size < self._rounds_size or self._rounds_size < 0:  # a resume may have dropped lines
                self._rounds = min(self._rounds, len(self._run.read_rounds()))
            lines, self._rounds_size = self._run.read_rounds_after(self._rounds), size
            self._rounds += len(lines)
        notices = self._read_notices()[self._notices :]
        self._notices += len(notices)
        is_full = status in UNFINISHED and self._run.disk_full.exists()
        if is_full and not self._told_of_disk:
            notices.append(f"The server has no room: {self._run.lack_of_room()}. Free some, and the run can carry on.")
        self._told_of_disk = is_full
        return {
            "status": status,
            "notices": [text for text in notices if text],
            "rounds": lines,
            "now": read_now(self._run) if status in UNFINISHED else None,
            "position": [self._rounds, self._notices],
        }

    def _read_notices(self) -> list[str]:
        path = self._run.logs / NOTICES
        return [_text(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def read_now(run: RunFolder) -> Any:
    if run.disk_full.exists():
        return {"activity": "Paused: the server's disk is full", "devices": {}}
    with suppress(FileNotFoundError, ValueError):
        return json.loads((run.logs / NOW).read_bytes())
    return None


def _text(line: bytes) -> str:
    with suppress(ValueError):  # cut short by a crash
        return str(json.loads(line)["text"])
    return ""


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
