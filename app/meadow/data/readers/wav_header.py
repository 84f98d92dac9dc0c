"""Corrects the length in a WAV file's header, which a recorder that was killed leaves wrong."""

import io
import os
import re
import struct
from pathlib import Path
from typing import IO, Any

LONGEST = 0xFFFFFFFF  # lengths have 32 bits
MOST_CHUNKS = 100  # before the samples
PADDING = 8  # so many stray bytes at the end are not taken for samples
CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
TAGS = (b"ID3", b"TAG", b"APETAGEX")  # which some editors append to any sound file


def corrected_lengths(file: Path) -> dict[int, int]:
    """Return the right lengths by their offset in the header. Empty if the header is right, or is not a WAV's."""
    with file.open("rb") as stream:
        size, head = os.fstat(stream.fileno()).st_size, stream.read(12)
        if (head[:4], head[8:]) != (b"RIFF", b"WAVE") or (declared := _find_samples(stream)) is None:
            return {}
        start = stream.tell()
        if 0 <= (extra := size - start - declared) <= PADDING:
            return {}
        stream.seek(start + declared)
        if extra > 0 and _is_metadata(stream.read(9), extra):
            return {}
    return {4: min(size - 8, LONGEST), start - 4: min(size - start, LONGEST)}


def _find_samples(stream: IO[bytes]) -> int | None:
    """Move to the first sample, and return the number of bytes that the header promises."""
    for _ in range(MOST_CHUNKS):
        if len(head := stream.read(8)) < 8:
            break
        length = int.from_bytes(head[4:], "little")
        if head[:4] == b"data":
            return length
        stream.seek(length + length % 2, os.SEEK_CUR)
    return None


def _is_metadata(following: bytes, left: int) -> bool:
    """Whether a chunk or a tag follows the samples, perhaps after a byte of padding."""
    return any(
        each.startswith(TAGS) or (CHUNK_NAME.match(each) and int.from_bytes(each[4:8], "little") <= left)
        for each in (following, following[1:])
    )


class CorrectedFile(io.FileIO):
    """A file that reads as if its header held the `lengths`. The file on disk is not changed."""

    def __init__(self, file: Path, lengths: dict[int, int]) -> None:
        super().__init__(file)
        self._bytes = {
            at + step: byte for at, length in lengths.items() for step, byte in enumerate(struct.pack("<I", length))
        }

    def readinto(self, buffer: Any, /) -> int:
        start, count = self.tell(), super().readinto(buffer) or 0
        for at, byte in self._bytes.items():
            if start <= at < start + count:
                memoryview(buffer)[at - start] = byte
        return count
