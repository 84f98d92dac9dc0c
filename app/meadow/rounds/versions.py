"""Devices whose Meadow or Flower is not the server's."""

from collections.abc import Mapping

from meadow.protocol.records import OtherProtocol, versions
from meadow.protocol.replies import Failure
from meadow.protocol.requests import UPGRADE
from meadow.text import printable

NAMES = {"meadow": "Meadow", "flwr": "Flower"}


def other_protocol(other: OtherProtocol) -> Failure:
    return Failure("version", f"it cannot work with the server: {other}", UPGRADE)


def other_versions(theirs: object) -> Failure | None:
    """Return a warning if the device's version differs. It still takes part."""
    stated = theirs if isinstance(theirs, Mapping) else {}
    differences = [
        f"{NAMES[package]} {printable(str(stated[package]))[:40]}, and the server {ours}"
        for package, ours in versions().items()
        if stated.get(package, ours) != ours
    ]
    return Failure("version", f"it runs {'; '.join(differences)}", UPGRADE) if differences else None
