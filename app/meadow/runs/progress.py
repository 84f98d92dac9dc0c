"""What a run is doing now, kept in its folder so that anyone can follow it, or start to follow it late."""

import json
import time
from collections.abc import Mapping

from meadow.data.dataset import Findings
from meadow.data.description import NAMED
from meadow.files import append_json_line, end_last_line
from meadow.runs.folder import RunFolder
from meadow.text import list_names

NOW = "progress.json"
NOTICES = "notices.jsonl"
NOTICE_EVERY = 30.0


class Progress:
    def __init__(self, run: RunFolder) -> None:
        self._logs = run.logs
        self._shown = ""
        end_last_line(self._logs / NOTICES)

    def show(self, activity: str, devices: Mapping[str, str]) -> None:
        text = json.dumps({"activity": activity, "devices": devices})
        if text != self._shown:
            draft = self._logs / f".{NOW}"  # not synced: it is of no use after a crash
            draft.write_text(text)
            draft.replace(self._logs / NOW)
            self._shown = text

    def notice(self, text: str) -> None:
        append_json_line(self._logs / NOTICES, {"time": time.time(), "text": text})

    def findings(self, whose: str, findings: Findings) -> None:
        if lines := findings.shortened(NAMED).lines():
            self.notice("\n".join(line if line.startswith(" ") else f"{whose}: {line}" for line in lines))


class Preparing:
    """How far each machine is with its data. Logs, which have no live line, get a notice now and then."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._noticed = time.monotonic()
        self.done: Mapping[str, float] = {}

    def update(self, done: Mapping[str, float]) -> None:
        if not (self.done and done):
            self._noticed = time.monotonic()
        self.done, shares = done, {name: f"{share:.0%}" for name, share in done.items()}
        if done:
            self._progress.show("Preparing data", shares)
        if time.monotonic() - self._noticed > NOTICE_EVERY:
            self._noticed = time.monotonic()
            self._progress.notice(
                f"Preparing data: {list_names([f'{name} {share}' for name, share in shares.items()])}"
            )
