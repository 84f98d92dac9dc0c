"""Takes a quick look at a folder's files, to tell which kind of them is the data."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

from meadow.data.readers import images, sound
from meadow.data.readers.folders import visible, walk
from meadow.errors import InputError

LOOKED_AT = 200  # files in each folder
HEAD = 1 << 16  # bytes
LEAF_KEY = re.compile(rb'"(user_data|users|num_samples)"\s*:')
NUMBER = rb"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?"
ROW = re.compile(rb"(^|[,;\s])" + NUMBER + rb"[,;\s]+" + NUMBER + rb"($|[,;\s])")


@dataclass
class Media:
    """The numbers of images and sound files, among the loose files and the first files of each folder."""

    images: int = 0
    clips: int = 0
    clip_folders: int = 0

    @classmethod
    def count(cls, parts: dict[str, Path]) -> Self:
        media = cls()
        for entry in (entry for top in parts.values() if top.is_dir() for entry in visible(top)):
            with suppress(OSError, InputError):  # a folder that cannot be listed is not data
                files = islice(walk(entry), LOOKED_AT) if entry.is_dir() else [entry]
                suffixes = [file.suffix.lower() for file in files]
                media.images += sum(suffix in images.SUFFIXES for suffix in suffixes)
                media.clips += (clips := sum(suffix in sound.SUFFIXES for suffix in suffixes))
                media.clip_folders += bool(clips) and entry.is_dir()
        return media


def head(file: Path) -> bytes:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return stream.read(HEAD)
    return b""


def is_leaf(file: Path) -> bool:
    return bool(LEAF_KEY.search(head(file)))


def has_rows_of_numbers(file: Path) -> bool:
    """Whether a text file is a log, and not a README or a list of files."""
    lines = head(file).splitlines()[:LOOKED_AT]
    return 2 * sum(bool(ROW.search(line)) for line in lines) > len(lines) > 10
