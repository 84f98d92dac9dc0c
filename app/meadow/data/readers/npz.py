"""NPZ files, as `numpy.savez` writes them."""

import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from meadow.data import limits
from meadow.data.arrays import CHUNK_BYTES
from meadow.data.dataset import Layout
from meadow.data.decoding import Decoding, Files
from meadow.errors import InputError

LAYOUT = "meadow-layout.json"  # found in a share of a table that `data split` wrote
NAME_SETS = (("x_train", "y_train", "x_test", "y_test"), ("x_train", "y_train"), ("x", "y"))
HOW_TO_SAVE = "Save it with numpy.savez(path, x_train=..., y_train=..., x_test=..., y_test=...), or just x and y."


def read(files: Files, decoding: Decoding) -> None:
    """Copy the arrays out without loading them, so that they need not fit in memory."""
    path, *others = (file for part in files.values() for file in part)
    if others:
        raise InputError(f"{decoding.path} holds several NPZ files", f"Name one of them, such as {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.lower().removesuffix(".npy"): member for member in archive.infolist()}
            names = _names_to_read(path, set(members))
            for name in names:
                with archive.open(members[name]) as source:
                    _check_size(source, path)
            total, done = sum(members[name].file_size for name in names), 0
            decoding.require_room(total)
            for name in names:
                with archive.open(members[name]) as source, (decoding.out / f"{name}.npy").open("wb") as target:
                    while piece := source.read(CHUNK_BYTES):
                        decoding.on_progress((done := done + target.write(piece)) / total)
            if LAYOUT in members:
                decoding.layout = Layout.model_validate_json(archive.read(LAYOUT))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, SyntaxError, TokenError) as error:
        hint = f"If it was cut short, copy it again. {HOW_TO_SAVE}"
        raise InputError(f"{path} is not a whole NPZ file ({error})", hint) from None


def _check_size(array: IO[bytes], path: Path) -> None:
    """Check an array's size by its header, before unpacking: a small file can unpack to gigabytes."""
    is_first_version = np.lib.format.read_magic(array) == (1, 0)
    shape, _, dtype = (
        np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    )(array)
    limits.require_at_most(math.prod(shape[:1]), limits.EXAMPLES, "examples", path)
    limits.require_at_most(math.prod(shape[1:]) * dtype.itemsize, limits.EXAMPLE_BYTES, "bytes in an example", path)


def _names_to_read(path: Path, found: set[str]) -> tuple[str, ...]:
    for names in NAME_SETS:
        # x_test without y_test is a mistake, and so is a test part beside plain x and y.
        if set(names) <= found and not found & ({"x_test", "y_test"} - set(names)):
            return names
    raise InputError(f"{path} holds the arrays {', '.join(sorted(found)) or '(none)'}", HOW_TO_SAVE)
