"""The devices that may join: a folder with a public key, `NAME.pub`, for each."""

import math
import re
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

DEVICE_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"
KEY_FILE = re.compile(rf"({DEVICE_NAME})\.pub")
FEW = 50  # so many key files are read at every call
READS_A_SECOND = 100  # of more key files than that, while their folder is unchanged
SETTLING = 2.0  # seconds. A folder's time may be this coarse

Keys = dict[str, ec.EllipticCurvePublicKey | None]


class Roster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._read_at, self._folder_time, self._count = -math.inf, 0.0, 0

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.pub"

    def names(self) -> list[str]:
        with suppress(FileNotFoundError):
            return sorted(match[1] for file in self.folder.iterdir() if (match := KEY_FILE.fullmatch(file.name)))
        return []

    def keys_if_due(self) -> Keys | None:
        """Return every device's key, or None if the folder is as it was at a recent call.

        A file that is added, removed or replaced shows at once. One that is edited in place leaves the folder's time as
        it was, so in a large fleet it shows only after some seconds.
        """
        folder_time = self.folder.stat().st_mtime if self.folder.exists() else 0.0
        is_recent = time.monotonic() - self._read_at < self._count / READS_A_SECOND
        if folder_time == self._folder_time and is_recent and self._count > FEW:
            return None
        keys = {name: self.key(name) for name in self.names()}
        self._read_at, self._count = time.monotonic(), len(keys)
        self._folder_time = folder_time if abs(time.time() - folder_time) > SETTLING else math.nan
        return keys

    def key(self, name: str) -> ec.EllipticCurvePublicKey | None:
        """Return the device's key, or None if its file has gone or holds no ECDSA key."""
        try:
            return _parse(self.path(name).read_bytes())
        except OSError:
            return None


@lru_cache(maxsize=4096)  # the launcher reads every key again and again
def _parse(line: bytes) -> ec.EllipticCurvePublicKey | None:
    try:
        key = load_ssh_public_key(line)
    except (ValueError, UnsupportedAlgorithm):
        return None
    return key if isinstance(key, ec.EllipticCurvePublicKey) else None
