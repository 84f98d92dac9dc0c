"""The self-test's report. It is meant to be shared, so it names none of the user's hosts, addresses or paths.

Devices are numbered. An error's message can reveal such details, so only its code is given.
"""

import platform
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from fleet.config.sections import SERVER
from fleet.hosts.outcome import Outcome
from fleet.selftest.verdict import describe
from meadow.errors import InputError
from meadow.frameworks import FRAMEWORKS, version_in
from meadow.version import VERSION

TITLE = "# Meadow self-test"


def check_destination(file: Path) -> None:
    if not file.parent.is_dir():
        raise InputError(f"the folder {file.parent} does not exist", "Make it, or give --out another file.")
    if file.exists() and not (file.is_file() and file.read_bytes().startswith(TITLE.encode())):
        raise InputError(f"{file} exists, and is not a self-test's report", "Give --out another file.")


def report_text(results: Mapping[str, Outcome]) -> str:
    devices = [result for name, result in results.items() if name != SERVER]
    passed = sum(result.error is None for result in devices)
    here = f"Meadow {VERSION} on {platform.system()} {platform.machine()}, {datetime.now(UTC):%Y-%m-%d}"
    server = {FRAMEWORKS[name].title: version for name, version in version_in(results[SERVER].details).items()}
    parts = [TITLE, f"{passed} of {len(devices)} device(s) passed. Run from {here}."]
    parts.append(_section("Server", _machine(results[SERVER]) | server))
    for number, result in enumerate(devices, 1):
        verdict = f"{result.status} ({result.error.code})" if result.error else result.text
        parts.append(_section(f"Device {number}: {verdict}", _machine(result) | describe(result.details)))
    return "\n\n".join(parts) + "\n"


def _machine(result: Outcome) -> dict[str, str]:
    names = {"board": "Machine", "docker": "Docker", "meadow": "Meadow"}
    return {name: result.details[key] for key, name in names.items() if result.details.get(key)}


def _section(heading: str, facts: Mapping[str, str]) -> str:
    lines = [f"- {name}: {_as_text(value)}" for name, value in facts.items()]
    return "\n".join([f"## {_as_text(heading)}", *([""] if lines else []), *lines])


def _as_text(words: str) -> str:
    """Escape Markdown and HTML, since much of the text comes from the devices."""
    return re.sub(r"[\\`*\[\]<>&|~@#]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(words.split()))
