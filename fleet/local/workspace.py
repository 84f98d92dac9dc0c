"""A private temporary folder for a one-machine run's keys and decoded data."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from meadow.files import locked

PREFIX = "meadow-local-"
SETTLED = 60  # seconds after which a folder that is in use has surely been locked


@contextmanager
def workspace(within: Path | None = None) -> Iterator[Path]:
    """Yield a new locked temporary folder, after removing any that killed runs have left."""
    for other in (within or Path(tempfile.gettempdir())).glob(f"{PREFIX}*"):
        with suppress(OSError):
            if other.stat().st_uid == os.getuid() and time.time() - other.stat().st_mtime > SETTLED:
                with locked(other):
                    shutil.rmtree(other)
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=within, ignore_cleanup_errors=True) as name, locked(Path(name)):
        yield Path(name)
