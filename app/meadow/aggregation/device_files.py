"""A device's side of compression, on disk among its records, so that it takes no memory and outlasts a restart.

```
compression/held                  the run's weights as the device last had them, after their round and digest
compression/run-RUN/ROUND-CRC     the residual that the update of that name left, and then the file's own checksum
```

What the disk refuses is kept in memory.
"""

import io
import shutil
import struct
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import quote

import numpy as np

from meadow.aggregation.device_troubles import state_of_disk
from meadow.aggregation.residual import HALF, Residual, from_halves, to_halves
from meadow.files import sync
from meadow.runs.checkpoints import Flat

FOLDER, HELD = "compression", "held"
KEPT_RUNS = 3
LABEL, CHECKSUM = struct.Struct("<q16s"), struct.Struct("<I")


def update_name(number: int, packed: bytes) -> str:
    """Name an update. A round that is asked twice can give two different ones."""
    return f"{number}-{zlib.crc32(packed):08x}"


def residuals_folder(records: Path, run: str, private: bool) -> Path:
    """A private run has a folder of its own, so that nothing that was trained without noise enters its updates."""
    return records / FOLDER / f"run-{quote(run, safe='')}{'-private' * private}"


class HeldWeights:
    """The file is overwritten in place and never synced, so quick rounds hardly write it. The digest shows damage."""

    def __init__(self) -> None:
        self._in_memory: tuple[int, str, bytes] | None = None

    def read_into(self, records: Path, weights: Flat) -> tuple[int, str] | None:
        """Return the weights' round and digest, if there are any of this size."""
        if self._in_memory:
            weights[:] = np.frombuffer(self._in_memory[2], "<f4")
            return self._in_memory[:2]
        with suppress(OSError, struct.error), (records / FOLDER / HELD).open("rb") as file:
            number, digest = LABEL.unpack(file.read(LABEL.size))
            if file.readinto(weights.data) == weights.nbytes:
                return number, digest.decode(errors="replace")
        return None

    def write(self, records: Path, number: int, digest: str, weights: bytes) -> str | None:
        """Return what is wrong with the disk, if the weights are in memory instead."""
        path, self._in_memory = records / FOLDER / HELD, None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("r+b" if path.exists() else "w+b") as file:
                if file.read(LABEL.size) != (label := LABEL.pack(number, digest.encode())) or not _has(file, weights):
                    file.seek(0)
                    file.writelines([label, weights])
                    file.truncate()
        except OSError as error:
            with suppress(OSError):
                path.unlink()  # a part of them would only take the disk's last room
            self._in_memory = number, digest, weights
            return state_of_disk(error)
        return None


def _has(file: BinaryIO, content: bytes) -> bool:
    size = 1 << 20
    return all(file.read(size) == content[start : start + size] for start in range(0, len(content), size))


class ResidualInFiles:
    """Reads one residual and writes the next. The first stays until the server says that the next update counted."""

    def __init__(self, before: BinaryIO | None, draft: BinaryIO) -> None:
        self._before, self._draft, self.checksum = before, draft, 0

    def read(self, start: int, count: int) -> Flat:
        if not self._before:
            return np.zeros(count, np.float32)
        self._before.seek(start * HALF.itemsize)
        return from_halves(np.frombuffer(self._before.read(count * HALF.itemsize), HALF))

    def write(self, start: int, values: Flat) -> None:
        self._draft.write(halves := to_halves(values).tobytes())
        self.checksum = zlib.crc32(halves, self.checksum)


class Update(NamedTuple):
    packed: bytes
    lost: bool  # the residual that it should have added
    disk: str | None  # what is wrong with it, if the new residual is only in memory


class Residuals:
    """A device's residuals in one run, each of `count` values."""

    def __init__(self, count: int) -> None:
        self._count, self._in_memory = count, dict[str, bytes]()

    def pack(self, folder: Path, after: str | None, number: int, pack: Callable[[Residual], bytes]) -> Update:
        """Pack the update of round `number`, which follows the update `after`, and keep the residual that it leaves."""
        self._in_memory = {name: halves for name, halves in self._in_memory.items() if name == after}
        with ExitStack() as stack:
            before, path = self._open(folder, after, stack)
            lost = bool(after) and not before
            try:
                if not folder.exists():
                    _start_run(folder)
                delete_earlier(folder, number, keep=path)
                return Update(_pack_to_disk(folder, number, before, pack), lost, None)
            except OSError as error:
                disk = state_of_disk(error)
            packed = pack(ResidualInFiles(before, draft := io.BytesIO()))
        self._in_memory[update_name(number, packed)] = draft.getvalue()
        return Update(packed, lost, disk)

    def _open(self, folder: Path, name: str | None, stack: ExitStack) -> tuple[BinaryIO | None, Path | None]:
        if name in self._in_memory:
            return io.BytesIO(self._in_memory[name]), None
        with suppress(OSError):
            for path in folder.iterdir():  # the server's name is never made into a path
                if path.name == name and _is_whole(path, self._count):
                    return stack.enter_context(path.open("rb")), path
        return None, None


def _pack_to_disk(folder: Path, number: int, before: BinaryIO | None, pack: Callable[[Residual], bytes]) -> bytes:
    draft = folder / f"{number}-draft"
    try:
        with draft.open("wb") as file:
            packed = pack(residual := ResidualInFiles(before, file))
            file.write(CHECKSUM.pack(residual.checksum))
        sync(draft)
        draft.replace(folder / update_name(number, packed))
        sync(folder)
    finally:
        with suppress(OSError):
            draft.unlink()
    return packed


def delete_earlier(folder: Path, number: int, keep: Path | None) -> None:
    """Delete the residuals up to round `number`. Another of a simulation's workers may be writing a later one."""
    for path in folder.iterdir():
        if path != keep and not ((named := path.name.partition("-")[0]).isdecimal() and int(named) > number):
            path.unlink(missing_ok=True)


def note_uncompressed_run(folder: Path) -> None:
    """Count a run without compression as a later run too, so that the files of earlier ones do not stay for ever."""
    with suppress(OSError):
        if folder.parent.exists() and not folder.exists():
            (folder.parent / HELD).unlink(missing_ok=True)
            _start_run(folder)
            if not any(folder.parent.glob("*/*")):
                shutil.rmtree(folder.parent)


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
