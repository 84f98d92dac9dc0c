"""LEAF's JSON, as LEAF and FedML write it: `user_data` holds an `x` and a `y` for each user."""

import io
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson
import numpy as np

from meadow.data import limits
from meadow.data.arrays import Array
from meadow.data.decoding import Decoding, Files
from meadow.errors import InputError

TWEET_FIELDS = 5  # Sent140's x: id, date, query, user, text
OWN_LOADER = "For other kinds, define load_data(path) in your model file."


def read(files: Files, decoding: Decoding) -> None:
    """One user is in memory at a time."""
    total, before = sum(file.stat().st_size for found in files.values() for file in found), 0
    decoding.require_room(total)
    for part, found in files.items():
        for file in found:
            for user, data, position in _users(file):
                where = f"{file}, user {user}"
                if not isinstance(data, dict) or not all(isinstance(data.get(name), list) for name in "xy"):
                    raise InputError(f"{where}: there is no list x and list y", OWN_LOADER)
                if data["x"] or data["y"]:
                    decoding.add(part, _inputs(data["x"], where), _array(data["y"], "y", where), where, user)
                else:
                    decoding.note(f"the user {user} has no examples in {decoding.shown(file)}")
                decoding.on_progress(min((before + position) / total, 1))
            before += file.stat().st_size


def _users(file: Path) -> Iterator[tuple[str, Any, int]]:
    user = None
    try:
        with file.open("rb") as raw, io.TextIOWrapper(raw, "utf-8-sig") as text:
            as_bytes = SimpleNamespace(read=lambda size: text.read(size).encode())  # ijson takes no BOM
            for user, data in ijson.kvitems(as_bytes, "user_data", use_float=True):
                yield user, data, raw.tell()
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text", "Save it again as UTF-8.") from None
    except ijson.JSONError as error:
        after = f" after the user {user}" if user else ""
        problem = " ".join(str(error).replace("(right here)", "").replace("-" * 6 + "^", "").split())
        raise InputError(f"{file} is not valid JSON{after}: {problem}", "Copy it again, or mend it there.") from None
    if user is None:
        hint = f'A LEAF file is {{"users": [...], "user_data": {{"USER": {{"x": [...], "y": [...]}}}}}}. {OWN_LOADER}'
        raise InputError(f"{file} has no user_data", hint)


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
