"""A device's copies of a run's inputs (code, model definition, frozen weights), kept by hash."""

import hashlib
import io
import re
import shutil
import zipfile
from collections.abc import Collection
from pathlib import Path

from meadow.files import sync, write_bytes

KEPT = 12  # the inputs of the last few runs


class InputCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def store(self, blobs: Collection[bytes], in_use: Collection[str]) -> None:
        """Store the blobs and evict the oldest inputs. Those `in_use` stay, even if a wrong clock dates them early."""
        for blob in blobs:
            path = self.path(hashlib.sha256(blob).hexdigest())
            path.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(path, blob)
        if blobs:
            self._evict(in_use)

    def store_piece(self, digest: str, start: int, size: int, piece: bytes, in_use: Collection[str]) -> None:
        """Add to an input of `size` bytes. A whole input whose hash is wrong, as after a power cut, is discarded."""
        path, draft = self.path(digest), self._draft(digest)
        if path.exists() or start > self.received(digest):
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        self._evict(in_use)
        with draft.open("a+b") as file:
            file.truncate(start)
            file.write(piece)
            if start + len(piece) < size:
                return
            file.seek(0)
            is_intact = hashlib.file_digest(file, "sha256").hexdigest() == digest
        if is_intact:
            sync(draft)
            draft.replace(path)
        else:
            draft.unlink()

    def received(self, digest: str) -> int:
        """Return how many bytes have come of an input that is not whole yet."""
        return draft.stat().st_size if (draft := self._draft(digest)).exists() else 0

    def path(self, digest: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise ValueError(f"{digest!r} is not a hash")
        return self._folder / digest / "content"

    def unpacked(self, digest: str) -> Path:
        """Unpack a zipped input, and return its folder."""
        archive = self.path(digest)
        folder = archive.with_name("files")
        with zipfile.ZipFile(io.BytesIO(archive.read_bytes())) as files:
            files.extractall(folder)
        return folder

    def _draft(self, digest: str) -> Path:
        return self.path(digest).with_name("pieces")

    def _evict(self, in_use: Collection[str]) -> None:
        for old in sorted(self._folder.iterdir(), key=lambda at: (at.name in in_use, at.stat().st_mtime))[:-KEPT]:
            if old.name not in in_use:
                shutil.rmtree(old, ignore_errors=True)
