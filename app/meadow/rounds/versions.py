"""Devices whose Meadow or Flower is not the server's."""

from collections.abc import Mapping

from meadow.protocol.records import OtherProtocol, versions
from meadow.protocol.replies import Failure
from meadow.text import printable

NAMES = {"meadow": "Meadow", "flwr": "Flower"}
FIX = "Run fleet deploy, or install the server's version beside its SuperNode."


def other_protocol(other: OtherProtocol) -> Failure:
    return Failure("version", f"it cannot work with the server: {other}", FIX)


def other_versions(theirs: object) -> Failure | None:
    """No reason to refuse a device, since it speaks our protocol."""
    stated = theirs if isinstance(theirs, Mapping) else {}
    differences = [
        f"{NAMES[package]} {printable(str(stated[package]))[:40]}, and the server {ours}"
        for package, ours in versions().items()
        if stated.get(package, ours) != ours
    ]
    return Failure("version", f"it runs {'; '.join(differences)}", FIX) if differences else None
