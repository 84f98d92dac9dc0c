"""Reads the lines of a text file, gzipped or not, which a power cut may have damaged."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from meadow.data import limits
from meadow.data.readers.bad_files import BadFile

GZIP_MAGIC = b"\x1f\x8b"
UNDECODED = re.compile("[\udc80-\udcff]")  # how surrogateescape marks a byte that the encoding does not have
TOO_LONG = f"it is longer than {limits.LINE:,} characters"


def wrong_encoding(file: Path, encoding: str) -> BadFile:
    hint = 'Save it again as "CSV UTF-8", or set training.encoding to its own, such as cp1252 or utf-16.'
    return BadFile(file, f"is not {encoding.upper()} text", hint)


class Lines:
    """Iterates over each line's number and text. A line that is too long is truncated."""

    def __init__(self, file: Path, encoding: str) -> None:
        self.file, self.encoding = file, encoding
        self.position = 0  # in the file's bytes on disk
        self.is_cut = False  # whether the file's compression or encoding broke off after the last line

    def __iter__(self) -> Iterator[tuple[int, str]]:
        encoding = "utf-8-sig" if self.encoding.lower().replace("-", "") == "utf8" else self.encoding
        with self.file.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP_MAGIC) else raw
            text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
            number, unpacked, next_look, is_rest = 0, 0, 0, False
            try:
                while line := text.readline(limits.LINE):
                    if (unpacked := unpacked + len(line)) > next_look:
                        self.position, next_look = raw.tell(), unpacked + 100_000
                        self._require_plausible(unpacked)
                    if not is_rest:
                        yield (number := number + 1), line
                    is_rest = len(line) == limits.LINE and line[-1] not in "\r\n"
            except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError):
                self.is_cut = True

    def flaw(self, line: str) -> str | None:
        """Return why the line cannot be read, or None if it can."""
        if "\0" in line:  # a power cut leaves zero bytes
            return "it is damaged"
        if len(line) >= limits.LINE:
            return TOO_LONG
        if not line.isascii() and UNDECODED.search(line):
            return f"it is not {self.encoding.upper()} text. Check training.encoding"
        return None

    def _require_plausible(self, unpacked: int) -> None:
        if unpacked > max(limits.GZIP_FREE, limits.GZIP_RATIO * self.position):
            problem = f"unpacks to more than {limits.GZIP_RATIO} times its size, which is the most that Meadow takes"
            raise BadFile(self.file, problem, "If it is a real log, unpack it first.")
