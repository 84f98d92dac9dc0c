"""Writes that a power cut leaves either whole or undone."""

import fcntl
import hashlib
import json
import os
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path, prefix: str = ".draft-") -> Iterator[Path]:
    """Yield a path to write. The file there takes the place of `path` if the block ends well."""
    draft = path.with_name(prefix + path.name)
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    sync(path.parent)  # by now, a draft of that name belongs to the next writer


def write_bytes(path: Path, content: bytes, mode: int = 0o666) -> None:
    with replacing(path) as draft:
        draft.touch(mode)
        draft.write_bytes(content)


def write_json(path: Path, document: Any, indent: int | None = 2) -> None:
    write_bytes(path, json.dumps(document, indent=indent, allow_nan=False).encode() + b"\n")


def update_json(path: Path, fields: dict[str, Any]) -> None:
    write_json(path, json.loads(path.read_bytes()) | fields)


def append_json_line(path: Path, document: Any) -> None:
    with path.open("a") as file:
        file.write(json.dumps(document, allow_nan=False) + "\n")
    sync(path)


def end_last_line(path: Path) -> None:
    """End a line that a crash has cut short, so that it does not spoil the next."""
    with path.open("ab+") as file:
        file.seek(max(0, file.tell() - 1))
        if file.read(1) not in (b"", b"\n"):
            file.write(b"\n")


@contextmanager
def locked(folder: Path, wait: float = 0) -> Iterator[None]:
    """Lock a folder, or raise BlockingIOError if another process keeps it for `wait` seconds.

    A lock ends with its process.
    """
    descriptor, ends = os.open(folder, os.O_RDONLY | os.O_DIRECTORY), time.monotonic() + wait
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= ends:
                    raise
                time.sleep(0.02)
        yield
    finally:
        os.close(descriptor)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        sync(path)


def is_whole_zip(path: Path) -> bool:
    """Whether an NPZ or .keras file exists and passes its checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return False


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
