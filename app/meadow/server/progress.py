"""What a run is doing now, kept in its folder so that anyone can follow it, or start to follow it late."""

import json
import time
from collections.abc import Mapping

from meadow.files import append_json_line
from meadow.server.run_folder import RunFolder

NOW = "progress.json"
NOTICES = "notices.jsonl"


class Progress:
    def __init__(self, run: RunFolder) -> None:
        self._logs = run.logs
        self._shown = ""

    def show(self, activity: str, devices: Mapping[str, str]) -> None:
        text = json.dumps({"activity": activity, "devices": devices})
        if text != self._shown:
            draft = self._logs / f".{NOW}"  # not synced: it is of no use after a crash
            draft.write_text(text)
            draft.replace(self._logs / NOW)
            self._shown = text

    def notice(self, text: str) -> None:
        append_json_line(self._logs / NOTICES, {"time": time.time(), "text": text})
