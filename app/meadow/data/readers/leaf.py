"""LEAF's JSON, as LEAF and FedML write it: `user_data` holds an `x` and a `y` for each user."""

import io
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import ijson
import numpy as np

from meadow.data import limits
from meadow.data.arrays import Array
from meadow.data.decoding import Decoding, Files
from meadow.data.readers.bad_files import BadFile, read_each, unopenable
from meadow.errors import InputError

TWEET_FIELDS = 5  # Sent140's x: id, date, query, user, text
NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
OWN_LOADER = "For other kinds, define load_data(path) in your model file."


def read(files: Files, decoding: Decoding) -> None:
    """Read the files one user at a time, so that only one user's data is in memory."""
    everything = [file for found in files.values() for file in found]
    *starts, total = accumulate((file.stat().st_size for file in everything), initial=0)
    bytes_before = dict(zip(everything, starts, strict=True))
    decoding.require_room(total)

    def read_file(part: str, file: Path) -> None:
        for number, (user, data, position) in enumerate(_users(file), 1):
            where = f"{file}, user {number}"  # a user's name is data, and must not leave a device
            if not isinstance(data, dict) or not all(isinstance(data.get(name), list) for name in "xy"):
                raise InputError(f"{where}: there is no list x and list y", OWN_LOADER)
            if data["x"] or data["y"]:
                decoding.add(part, _inputs(data["x"], where), _array(data["y"], "y", where), where, user)
            else:
                decoding.note(f"user {number} has no examples in {decoding.shown(file)}")
            decoding.on_progress(min((bytes_before[file] + position) / total, 1))

    for part, found in files.items():
        read_each(found, decoding, partial(read_file, part))


def inputs_in(file: Path) -> Iterator[tuple[list[str], Array]]:
    """Yield each user's inputs with their places in the file, such as `ann[3]`. The file needs no y."""
    for number, (user, data, _) in enumerate(_users(file), 1):
        if not isinstance(data, dict) or not isinstance(data.get("x"), list):
            raise InputError(f"{file}, user {number}: there is no list x", OWN_LOADER)
        if data["x"]:
            yield [f"{user}[{at}]" for at in range(len(data["x"]))], _inputs(data["x"], f"{file}, user {number}")


class _DepthLimited:
    """A stream of UTF-8 bytes for ijson that refuses deep nesting, since ijson's memory grows with depth squared."""

    def __init__(self, text: io.TextIOWrapper, file: Path) -> None:
        self._text, self._file = text, file
        self._depth, self._is_in_text, self._is_escaped = 0, False, False

    def read(self, size: int) -> bytes:
        content = self._text.read(size).encode()
        plain = (b"\\" * self._is_escaped + content).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._is_escaped = plain.endswith(b"\\")
        if len(signs := np.frombuffer(plain.translate(None, NOT_STRUCTURE), np.uint8)):
            is_in_text = (np.cumsum(signs == ord('"')) + self._is_in_text) % 2
            steps = np.isin(signs, list(b"[{")).astype(int) - np.isin(signs, list(b"]}"))
            depths = self._depth + np.cumsum(steps * (1 - is_in_text))
            limits.require_at_most(int(depths.max()), limits.NESTING, "levels of nesting", self._file)
            self._depth, self._is_in_text = int(depths[-1]), bool(is_in_text[-1])
        return content


def _users(file: Path) -> Iterator[tuple[str, Any, int]]:
    count = 0
    try:
        with file.open("rb") as raw, io.TextIOWrapper(raw, "utf-8-sig") as text:  # ijson takes no BOM
            for user, data in ijson.kvitems(_DepthLimited(text, file), "user_data", use_float=True):
                count += 1
                yield user, data, raw.tell()
    except UnicodeDecodeError:
        raise BadFile(file, "is not UTF-8 text", "Save it again as UTF-8.") from None
    except ijson.JSONError as error:
        after, problem = f" after user {count}" * bool(count), str(error).partition("\n")[0]  # the rest quotes the file
        raise BadFile(file, f"is not valid JSON{after}: {problem}", "Copy it again, or mend it there.") from None
    except OSError as error:
        raise unopenable(file, error) from None
    if not count:
        hint = 'A LEAF file is {"users": [...], "user_data": {"USER": {"x": [...], "y": [...]}}}. '
        hint += f"Save a table as JSON Lines, with one object on each line. {OWN_LOADER}"
        raise BadFile(file, "has no user_data", hint)


def _inputs(values: list[Any], where: str) -> Array:
    if all(isinstance(x, list) and len(x) == TWEET_FIELDS and isinstance(x[-1], str) for x in values):
        values = [x[-1] for x in values]
    if all(isinstance(x, str) for x in values):
        limits.require_at_most(max(map(len, values), default=0), limits.TEXT_LENGTH, "characters in an example", where)
        if values and all(x.lower().endswith((".jpg", ".png")) for x in values):
            raise InputError(f"{where}: x names image files", f"Sort them into a folder for each class. {OWN_LOADER}")
    x = _array(values, "x", where)
    with np.errstate(over="ignore"):  # it is then refused as infinite
        return x if x.dtype.kind == "U" else x.astype(np.float32)


def _array(values: list[Any], name: str, where: str) -> Array:
    try:
        array = np.array(values)
    except ValueError:
        raise InputError(f"{where}: the examples in {name} differ in shape", f"Give them one. {OWN_LOADER}") from None
    is_text = array.dtype.kind == "U" and all(isinstance(value, str) for value in values)
    if array.dtype.kind not in "biuf" and not is_text:
        raise InputError(f"{where}: {name} is neither all numbers nor one text for each example", OWN_LOADER)
    return array
