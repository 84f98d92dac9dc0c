"""The devices that may join: a folder with a public key, `NAME.pub`, for each."""

import re
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

DEVICE_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"


class Roster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.pub"

    def names(self) -> list[str]:
        return sorted(file.stem for file in self.folder.glob("*.pub") if re.fullmatch(DEVICE_NAME, file.stem))

    def key(self, name: str) -> ec.EllipticCurvePublicKey | None:
        """Return the device's key, or None if its file has gone or holds no ECDSA key."""
        try:
            return _parse(self.path(name).read_bytes())
        except OSError:
            return None


@lru_cache(maxsize=4096)  # the launcher looks at every key twice a second
def _parse(line: bytes) -> ec.EllipticCurvePublicKey | None:
    try:
        key = load_ssh_public_key(line)
    except (ValueError, UnsupportedAlgorithm):
        return None
    return key if isinstance(key, ec.EllipticCurvePublicKey) else None
