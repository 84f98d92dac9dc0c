"""A device's published models: numbered folders, and a link `current` that always points to a complete one."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleet.config.sections import Fleet
from fleet.hosts.disk import SLOW_DISK, require_space
from fleet.hosts.host import Host
from fleet.hosts.throttle import Throttle
from meadow.errors import MeadowError

INCOMING = ".incoming"
KEPT = 5
TEMPLATE, ARCHIVE = "template.json", "converted.tar"  # staged for a device that converts its own model

OPEN = r"""cd; path=${1#\~/}; mkdir -p -- "$path" && cd -- "$path" && [ -w . ] && pwd -P"""
STAGE = f"""cd "$1" && rm -rf {INCOMING} && mkdir {INCOMING} && tar -xmf - -C {INCOMING} --no-same-owner &&
chmod -R a+rX {INCOMING}"""
# The container may run as another user. It gets these two files as mounts, and the closed folder keeps others out.
STAGE_TEMPLATE = f"""cd "$1" && rm -rf {INCOMING} && mkdir -m 700 {INCOMING} && cd {INCOMING} && cat >{TEMPLATE} &&
: >{ARCHIVE} && chmod 644 {TEMPLATE} && chmod 666 {ARCHIVE}"""
UNPACK = f"""cd "$1/{INCOMING}" && tar -xmf {ARCHIVE} --no-same-owner && rm {ARCHIVE} {TEMPLATE} && chmod -R a+rX ."""
# A rename is atomic, so neither a reader nor a power cut can find the link half changed.
POINT = 'point() { sync && ln -sfn "$1" .next && mv -T .next current && sync && echo "$1"; }\n'
ADOPT = f"""{POINT}cd "$1" || exit
versions() {{ ls | grep -x '[1-9][0-9]*' | sort -n; }}
before=$(readlink current); next=$(($(versions | tail -n 1) + 1))
echo "$before" >{INCOMING}/.before && mv -T {INCOMING} $next && point $next || exit
for old in $(versions | head -n -{KEPT}); do [ $old = "$before" ] || [ ! -e $old/.before ] || rm -rf $old; done"""
GO_BACK = f"""{POINT}cd "$1" && before=$(cat current/.before 2>/dev/null) && [ "$before" ] && [ -d "$before" ] || exit 9
point "$before"
"""


@dataclass(frozen=True)
class Version:
    number: str
    facts: dict[str, Any]  # its meadow.json


class ModelStore:
    def __init__(self, host: Host, fleet: Fleet) -> None:
        self._host = host
        named = fleet.devices[host.name].models or f"~/meadow-models/{fleet.slug}"
        hint = f"Give the SSH user that folder, or name another in devices.{host.name}.models."
        self.folder = host.run(OPEN, named).or_fail(f"{named} cannot be written", hint).rstrip("\n").rpartition("\n")[2]

    def current(self) -> Version | None:
        found = self._host.run('cd "$1" && readlink current && cat current/meadow.json', self.folder)
        number, _, facts = found.output.partition("\n")
        with suppress(ValueError):
            return Version(number, dict(json.loads(facts)))
        return None

    def stage(self, archive: Path, throttle: Throttle) -> str:
        """Unpack the archive into a staging folder on the device, and return that folder's path."""
        require_space(self._host, self.folder, archive.stat().st_size, "the model")
        with archive.open("rb") as file:
            stored = self._host.run(STAGE, self.folder, feed=throttle.pieces(file, lambda _: None))
        stored.or_fail(f"the model could not be stored in {self.folder}", "Check its disk.")
        return f"{self.folder}/{INCOMING}"

    def stage_template(self, manifest: bytes, model_size: int) -> str:
        """Make a staging folder that holds `manifest` and an empty archive, and return that folder's path."""
        require_space(self._host, self.folder, 2 * model_size, "the model")
        stored = self._host.run(STAGE_TEMPLATE, self.folder, feed=[manifest])
        stored.or_fail(f"the model could not be stored in {self.folder}", "Check its disk.")
        return f"{self.folder}/{INCOMING}"

    def unpack_converted(self) -> str:
        """Replace the staged template with the model that was written to the archive, and return the folder's path."""
        stored = self._host.run(UNPACK, self.folder, limit=SLOW_DISK)
        stored.or_fail(f"the model could not be stored in {self.folder}", "Check its disk.")
        return f"{self.folder}/{INCOMING}"

    def discard_staged(self) -> None:
        self._host.run('rm -rf "$1"', f"{self.folder}/{INCOMING}")

    def adopt_staged(self) -> None:
        adopted = self._host.run(ADOPT, self.folder, limit=SLOW_DISK)
        adopted.or_fail(f"{self.folder}/current could not be switched", "It must be a link, or not exist.")

    def go_back(self) -> None:
        done = self._host.run(GO_BACK, self.folder, limit=SLOW_DISK)
        if done.status == 9:
            raise MeadowError("it has no earlier version", "Publish the run that you want.", "no_earlier_version")
        done.or_fail(f"{self.folder}/current could not be switched", "Check its disk.")
