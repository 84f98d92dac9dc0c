"""IDX files, gzipped or not: the format of MNIST and similar data sets."""

import gzip
import math
import re
import secrets
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np

from meadow.data import limits
from meadow.data.arrays import Array, mapped, write_header
from meadow.data.decoding import Decoding, Files
from meadow.data.readers.lines import GZIP_MAGIC
from meadow.errors import InputError

FILE_NAME = re.compile(r"(?P<set>[^.].*?)??[-_.]?(?P<role>images|labels)[-_.]idx\d(?:[-_.]\w+)?(?:\.gz)?", re.I)
PART_NAME = re.compile(r"(?P<family>.*?)(?P<part>train|t10k|test)?", re.I)
TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def find_files(path: Path, needs_labels: bool = True) -> Files:
    """Return the images and labels files of the data set in a folder, or of the data set that a file belongs to."""
    families: dict[str, dict[str, Path]] = {}
    for file in sorted((path if path.is_dir() else path.parent).iterdir(), reverse=True):  # unzipped copies win
        if file.is_file() and (identity := _identify(file)):
            families.setdefault(identity[0], {})[identity[1]] = file
    if path.is_file():
        identity = _identify(path)
        families = {identity[0]: families[identity[0]]} if identity else {}
    if len(families) > 1:
        raise InputError(f"{path} holds several IDX data sets", "Name the images file of the one to use.")
    files = next(iter(families.values()), {})
    for name, file in files.items():
        if f"x{name[1:]}" not in files or (needs_labels and f"y{name[1:]}" not in files):
            missing = "labels" if name[0] == "x" else "images"
            raise InputError(f"{file} has no {missing} file beside it", "Put both files in one folder.")
    pairs = {part: [files[name] for name in (f"x{part}", f"y{part}") if name in files] for part in ("_train", "_test")}
    parts = {part: pair for part, pair in pairs.items() if pair}
    return {"": parts["_test"]} if list(parts) == ["_test"] else parts


def read(files: Files, decoding: Decoding) -> None:
    for number, (part, pair) in enumerate(files.items()):
        decoding.on_progress(number / len(files))
        for name, file in zip("xy", pair, strict=False):
            _decode(file, decoding.out / f"{name}{part}.npy", decoding)


def inputs_in(file: Path, decoding: Decoding) -> Array:
    """Return the images of one file, which needs no labels file beside it."""
    _decode(file, out := decoding.out / f"{secrets.token_hex(8)}.npy", decoding)
    return mapped(out)


def _decode(path: Path, out: Path, decoding: Decoding) -> None:
    with path.open("rb") as raw:
        # Gzip is detected by content, since browsers unzip a download and keep its name.
        source = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP_MAGIC) else raw
        try:
            zero, code, rank = struct.unpack("!HBB", source.read(4))
            if zero or code not in TYPES or not rank:
                raise InputError(f"{path} is not an IDX file", "Download or copy it again.")
            shape = struct.unpack(f"!{rank}I", source.read(4 * rank))
            dtype = np.dtype(TYPES[code])
            limits.require_at_most(shape[0], limits.EXAMPLES, "examples", path)
            decoding.require_room(math.prod(shape) * dtype.itemsize)
            with out.open("wb") as target:
                write_header(target, dtype, shape)
                start = target.tell()
                shutil.copyfileobj(source, target)
                size = target.tell() - start
        except (struct.error, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is cut short or damaged ({error})", "Download or copy it again.") from None
    if size != math.prod(shape) * dtype.itemsize:
        raise InputError(
            f"{path} holds {size:,} bytes of data, but its header promises {math.prod(shape) * dtype.itemsize:,}",
            "Download or copy it again.",
        )


def _identify(file: Path) -> tuple[str, str] | None:
    """Return the data set that a file belongs to and its array's name, such as `emnist-digits-` and `x_train`."""
    name = FILE_NAME.fullmatch(file.name)
    part = name and PART_NAME.fullmatch((name["set"] or "").lower())
    if not name or not part:
        return None
    array = "x" if name["role"].lower() == "images" else "y"
    return part["family"], f"{array}_{'test' if part['part'] in ('t10k', 'test') else 'train'}"
