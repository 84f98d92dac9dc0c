"""A device's side of compression, on disk among its records, so that it takes no memory and outlasts a restart.

```
compression/held                  the run's weights as the device last had them, after their round and digest
compression/run-RUN/ROUND-CRC     the residual that the update of that name left, and then the file's own checksum
```
"""

import logging
import shutil
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import numpy as np

from meadow.aggregation.residual import HALF, from_halves, to_halves
from meadow.files import sync
from meadow.runs.checkpoints import Flat

FOLDER, HELD = "compression", "held"
KEPT_RUNS = 3
LABEL, CHECKSUM = struct.Struct("<q16s"), struct.Struct("<I")

log = logging.getLogger(__name__)


def update_name(number: int, packed: bytes) -> str:
    """Name an update. A round that is asked twice can give two different ones."""
    return f"{number}-{zlib.crc32(packed):08x}"


def residuals_folder(records: Path, run: str, private: bool) -> Path:
    """A private run has a folder of its own, so that nothing that was trained without noise enters its updates."""
    return records / FOLDER / f"run-{quote(run, safe='')}{'-private' * private}"


class HeldFile:
    """It is overwritten in place and never synced, so quick rounds hardly wear an SD card. The digest shows damage."""

    def __init__(self, records: Path) -> None:
        self._path = records / FOLDER / HELD

    def read_into(self, weights: Flat) -> tuple[int, str] | None:
        """Return the weights' round and digest, if there are any of this size."""
        with suppress(OSError, struct.error), self._path.open("rb") as file:
            number, digest = LABEL.unpack(file.read(LABEL.size))
            if file.readinto(weights.data) == weights.nbytes:
                return number, digest.decode(errors="replace")
        return None

    def write(self, number: int, digest: str, weights: bytes) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("r+b" if self._path.exists() else "w+b") as file:
            if file.read(LABEL.size) != (label := LABEL.pack(number, digest.encode())) or not _has(file, weights):
                file.seek(0)
                file.writelines([label, weights])
                file.truncate()


def _has(file: BinaryIO, content: bytes) -> bool:
    size = 1 << 20
    return all(file.read(size) == content[start : start + size] for start in range(0, len(content), size))


class ResidualOnDisk:
    """Reads one residual and writes the next. The first stays until the server says that the next update counted."""

    def __init__(self, before: BinaryIO | None, draft: BinaryIO) -> None:
        self._before, self._draft, self.checksum = before, draft, 0
        self.name = ""  # of the update, once it is packed

    def read(self, start: int, count: int) -> Flat:
        if not self._before:
            return np.zeros(count, np.float32)
        self._before.seek(start * HALF.itemsize)
        return from_halves(np.frombuffer(self._before.read(count * HALF.itemsize), HALF))

    def write(self, start: int, values: Flat) -> None:
        self._draft.write(halves := to_halves(values).tobytes())
        self.checksum = zlib.crc32(halves, self.checksum)


@contextmanager
def next_residual(folder: Path, after: str | None, number: int, count: int) -> Iterator[ResidualOnDisk]:
    """Yield the residual for round `number`, which follows the update `after`. The block must set its `name`."""
    if not folder.exists():
        _start_run(folder)
    before, draft = next((path for path in folder.iterdir() if path.name == after), None), folder / f"{number}-draft"
    if after and not (before and _is_whole(before, count)):
        log.warning("The residual of its last compressed update is lost or damaged, so error feedback starts afresh")
        before = None
    delete_earlier(folder, number, keep=before)
    with ExitStack() as stack:
        stack.callback(draft.unlink, missing_ok=True)
        with draft.open("wb") as file:
            yield (residual := ResidualOnDisk(stack.enter_context(before.open("rb")) if before else None, file))
            file.write(CHECKSUM.pack(residual.checksum))
        sync(draft)
        draft.replace(folder / residual.name)
        sync(folder)


def delete_earlier(folder: Path, number: int, keep: Path | None) -> None:
    """Delete the residuals up to round `number`. Another of a simulation's workers may be writing a later one."""
    for path in folder.iterdir():
        if path != keep and not ((named := path.name.partition("-")[0]).isdecimal() and int(named) > number):
            path.unlink(missing_ok=True)


def _start_run(folder: Path) -> None:
    """Make the run's folder, and delete those of old runs. A run's id starts with its date."""
    others = sorted(folder.parent.glob("run-*"))
    for old in others[: 1 - KEPT_RUNS]:
        shutil.rmtree(old, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    for parent in folder.parents[:3]:
        sync(parent)


def _is_whole(path: Path, count: int) -> bool:
    left, checksum = count * HALF.itemsize, 0
    with path.open("rb") as file:
        while part := file.read(min(left, 1 << 20)):
            left, checksum = left - len(part), zlib.crc32(part, checksum)
        return not left and file.read(CHECKSUM.size + 1) == CHECKSUM.pack(checksum)
