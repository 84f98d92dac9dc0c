"""The server's record of the sums that it began to unmask.

A device helps to unmask one set of devices in a round. So a round that is done again must have the same set.
"""

import json
from contextlib import suppress
from pathlib import Path

from meadow.files import append_json_line, end_last_line


class Journal:
    """If a line is lost or damaged, the devices' own records still refuse another set."""

    def __init__(self, path: Path) -> None:
        self._path, self._members = path, dict[tuple[int, str], frozenset[str]]()
        end_last_line(path)
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                self._remember(entry["round"], entry["parts"], entry["devices"])

    def members(self, number: int, part: str) -> frozenset[str] | None:
        return self._members.get((number, part))

    def add(self, number: int, parts: list[str], devices: list[str]) -> None:
        append_json_line(self._path, {"round": number, "parts": parts, "devices": devices})
        self._remember(number, parts, devices)

    def _remember(self, number: int, parts: list[str], devices: list[str]) -> None:
        if isinstance(devices, list) and len(devices) >= 3 and all(isinstance(name, str) for name in devices):
            self._members |= dict.fromkeys(((number, part) for part in parts), frozenset(devices))
