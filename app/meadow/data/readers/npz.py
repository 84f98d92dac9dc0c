"""NPZ files, as `numpy.savez` writes them."""

import math
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from tokenize import TokenError
from typing import IO

import numpy as np

from meadow.data import limits
from meadow.data.arrays import CHUNK_BYTES, Array, chunks, mapped
from meadow.data.dataset import Layout
from meadow.data.decoding import Decoding, Files
from meadow.data.readers.bad_files import BadFile, read_each
from meadow.data.readers.file_users import users_of_files
from meadow.data.unsuited_settings import require_no_horizon, require_one_label
from meadow.errors import InputError
from meadow.text import list_names

LAYOUT = "meadow-layout.json"  # found in a share of a table that `data split` wrote
NAME_SETS = (("x_train", "y_train", "x_test", "y_test"), ("x_train", "y_train"), ("x", "y"))
HOW_TO_SAVE = "Save it with numpy.savez(path, x_train=..., y_train=..., x_test=..., y_test=...), or just x and y."


def read(files: Files, decoding: Decoding) -> None:
    path, *others = (file for part in files.values() for file in part)
    if others and not decoding.reading.user_by:
        hint = f"Name one of them, such as {path}. If each is a user's, set partition: {{scheme: natural, by: file}}."
        raise InputError(f"{decoding.path} holds several NPZ files", hint)
    if others:
        _read_users(files, decoding)
    else:
        _unpack(path, decoding)
    if not decoding.layout.horizon:
        require_no_horizon("NPZ", decoding.reading)
    if decoding.reading.labels and not all(_opened(y, path).dtype.names for y in decoding.out.glob("y*.npy")):
        require_one_label("NPZ", decoding.reading)


def _read_users(files: Files, decoding: Decoding) -> None:
    """Join the users' files, unpacking one at a time."""
    part_of = {file: part for part, found in files.items() for file in found}
    users, places = users_of_files(part_of, decoding), {file: place for place, file in enumerate(part_of)}

    def add(part: str, file: Path) -> None:
        def on_progress(done: float) -> None:
            decoding.on_progress((places[file] + done) / len(places))

        with TemporaryDirectory(dir=decoding.out) as scratch:
            own = replace(decoding, out=Path(scratch), on_progress=on_progress, layout=Layout())
            _unpack(file, own, is_test=part == "_test")
            if decoding.total() and own.layout != decoding.layout:
                raise InputError(f"{file} is a share of other data than the files before it", "Use the original data.")
            decoding.layout = own.layout
            for x in sorted(own.out.glob("x*.npy")):
                side = "_test" if "_test" in (part, x.stem[1:]) else "_train"
                _append(x, side, file, users.get(file), decoding)

    for part, found in files.items():
        read_each(found, decoding, partial(add, part))


def _append(x: Path, part: str, file: Path, user: str | None, decoding: Decoding) -> None:
    """Add one part of a user's examples."""
    count, y, start = len(_opened(x, file)), x.with_name(f"y{x.name[1:]}"), 0
    if y.exists() and len(_opened(y, file)) != count:
        problem = f"{x.stem} has {count:,} examples, but {y.stem} has {len(mapped(y)):,}"
        raise InputError(f"{file}: {problem}", "Give each example one target.")
    for rows in chunks(x):
        labels = mapped(y)[start : start + len(rows)] if y.exists() else np.full(len(rows), np.nan)
        decoding.add(part, rows, np.array(labels), file, user)
        start += len(rows)


def _opened(array: Path, file: Path) -> Array:
    with suppress(ValueError, EOFError):
        if (opened := mapped(array)).ndim:
            return opened
    raise InputError(
        f"{file}: {array.stem} is not an array of numbers or text with a row for each example", HOW_TO_SAVE
    )


def _unpack(path: Path, decoding: Decoding, is_test: bool = False) -> None:
    """Copy the arrays out without loading them, so that they need not fit in memory."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.lower().removesuffix(".npy"): member for member in archive.infolist()}
            names = _names_to_read(path, set(members), decoding.reading.target != "anomalies", is_test)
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
        raise BadFile(path, f"is not a whole NPZ file ({error})", hint) from None
    if decoding.reading.target == "anomalies" and (unread := sorted(members.keys() - {*names, LAYOUT})):
        decoding.note(f"the arrays {list_names(unread)} were not read. Labels are named y, y_train or y_test")


def _check_size(array: IO[bytes], path: Path) -> None:
    """Check an array's size by its header, before unpacking: a small file can unpack to gigabytes."""
    is_first_version = np.lib.format.read_magic(array) == (1, 0)
    shape, _, dtype = (
        np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    )(array)
    limits.require_at_most(math.prod(shape[:1]), limits.EXAMPLES, "examples", path)
    limits.require_at_most(math.prod(shape[1:]) * dtype.itemsize, limits.EXAMPLE_BYTES, "bytes in an example", path)


def _names_to_read(path: Path, found: set[str], needs_y: bool, is_test: bool) -> tuple[str, ...]:
    for names in [("x_test", "y_test"), ("x", "y")] if is_test else NAME_SETS:
        needed = {name for name in names if needs_y or name[0] == "x"}
        # x_test without y_test is a mistake, and so is a test part beside plain x and y.
        if needed <= found and not found & ({"x_test", "y_test", *["x_train"] * is_test} - set(names)):
            return tuple(name for name in names if name in found)
    hint = (
        " To find anomalies without labels, set training.target: anomalies." if needs_y else " Any y may be left out."
    )
    raise InputError(f"{path} holds the arrays {', '.join(sorted(found)) or '(none)'}", HOW_TO_SAVE + hint)
