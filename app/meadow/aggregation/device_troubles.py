"""What a device could not store or find under compression. Its log says so, and so does the run."""

import errno
import logging
from collections.abc import Collection

from meadow.text import list_names

TROUBLES = "troubles"  # in a reply's header, a list of codes
LOST = "residual_lost"
DISKS = {"full": "is full", "unwritable": "cannot be written"}
UNSTORED = {
    "weights": "the latest weights are only in memory. After a restart, they are sent again as float32",
    "residual": "the residual of compression is only in memory. A restart loses it",
    "update": "the residual of compression cannot be stored, so updates are sent as float32",
}
TEXTS = {
    f"{what}_{disk}": f"the disk {state}, and {effect}"
    for what, effect in UNSTORED.items()
    for disk, state in DISKS.items()
} | {LOST: "the residual of the last compressed update is lost or damaged, so error feedback starts afresh"}

log = logging.getLogger(__name__)


def state_of_disk(error: OSError) -> str:
    return "full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "unwritable"


def log_new(codes: Collection[str], before: Collection[str]) -> None:
    for code in codes:
        if code not in before:
            log.warning("Training goes on, but %s", TEXTS[code])


class Troubles:
    """On the server. It names a device once for each trouble."""

    def __init__(self) -> None:
        self._heard: dict[str, set[str]] = {code: set() for code in TEXTS}
        self._said: dict[str, set[str]] = {code: set() for code in TEXTS}

    def add(self, device: str, codes: object) -> None:
        for code, devices in self._heard.items():
            if isinstance(codes, list) and code in codes:
                devices.add(device)

    def notices(self) -> list[str]:
        new = {code: sorted(devices - self._said[code]) for code, devices in self._heard.items()}
        self._said = {code: set(devices) for code, devices in self._heard.items()}
        return [f"Warning: on {list_names(names)}, {TEXTS[code]}" for code, names in new.items() if names]
