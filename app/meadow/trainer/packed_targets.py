"""Stores targets of varying length, such as a detector's boxes, as one row of bytes for each example.

A row holds its own length, then the target's structure as JSON, then its arrays. Zeros pad it to the longest row.
The data layer can thus split, partition and hash these targets like any others, and never reads what is in them.
"""

import io
import json
import struct
import zlib
from typing import IO, Any, Callable, Dict, List, Optional

import numpy as np

LENGTHS = struct.Struct("<II")  # of the row without its padding, and of the JSON
COMPRESSED_ABOVE = 1024  # bytes of whole numbers, as in a mask
SEQUENCES = {"list": list, "tuple": tuple}

Tag = Optional[Dict[str, Any]]
Convert = Callable[[Any, Tag], Any]


class Tagged:
    """An array, with the JSON from which a framework can give it its own class again."""

    def __init__(self, array: Any, tag: Tag) -> None:
        self.array, self.tag = array, tag


def has_varying_targets(schema: Dict[str, Any]) -> bool:
    return bool((schema.get("from_dataset") or {}).get("varying_targets"))


def is_packed(array: Any) -> bool:
    return bool(array.dtype.kind == "V" and not array.dtype.names)


def pack(target: Any) -> bytes:
    """Return the row for any nesting of dictionaries, lists and tuples that ends in arrays, numbers, text or None."""
    arrays: List[bytes] = []
    text = json.dumps(_outline(target, arrays), separators=(",", ":")).encode()
    return b"".join([LENGTHS.pack(LENGTHS.size + len(text) + sum(map(len, arrays)), len(text)), text, *arrays])


def _outline(value: Any, arrays: List[bytes]) -> Any:
    """Return the value as JSON, and append its arrays to `arrays`."""
    if isinstance(value, dict):
        return {"dict": [[key, _outline(each, arrays)] for key, each in value.items()]}
    if isinstance(value, (list, tuple)):
        return {"list" if isinstance(value, list) else "tuple": [_outline(each, arrays) for each in value]}
    if not isinstance(value, (np.ndarray, Tagged)):
        return value
    array, tag = (value.array, value.tag) if isinstance(value, Tagged) else (value, None)
    is_compressed = array.dtype.kind != "f" and array.nbytes > COMPRESSED_ABOVE
    arrays.append(zlib.compress(array.tobytes(), 1) if is_compressed else array.tobytes())
    return {"array": [array.dtype.str, array.shape, len(arrays[-1]), is_compressed, tag]}


def unpack(row: bytes, convert: Convert = lambda array, _: array) -> Any:
    """Return the target in a row. Each array passes through `convert`, with its tag."""
    stream = io.BytesIO(row)
    text = stream.read(LENGTHS.unpack(stream.read(LENGTHS.size))[1])
    return _build(json.loads(text.decode()), stream, convert)


def _build(outline: Any, arrays: IO[bytes], convert: Convert) -> Any:
    if not isinstance(outline, dict):
        return outline
    ((kind, content),) = outline.items()
    if kind == "dict":
        return {key: _build(each, arrays, convert) for key, each in content}
    if kind in SEQUENCES:
        return SEQUENCES[kind](_build(each, arrays, convert) for each in content)
    dtype, shape, size, is_compressed, tag = content
    stored = zlib.decompress(arrays.read(size)) if is_compressed else arrays.read(size)
    return convert(np.frombuffer(stored, dtype).reshape(shape).copy(), tag)


def without_padding(row: bytes) -> bytes:
    return row[: LENGTHS.unpack_from(row)[0]]
