"""Carries a request or a reply, as a Packet, in the records of a Flower message."""

import json
import math
from collections.abc import ItemsView, Mapping, ValuesView
from functools import cache
from importlib.metadata import version
from typing import Any

from flwr.app import ConfigRecord, RecordDict

from meadow.protocol.requests import FIRST_CAPABILITIES
from meadow.trainer.wire import Packet
from meadow.version import VERSION

PROTOCOL = 2
# Meadow 0.2 ignores a key that it does not know, but refuses another protocol. So a request that needs more than 0.2
# can do is marked with this in place of the number.
WITH_NEEDS = f"{PROTOCOL}+needs"
HEAD = "meadow"
# Each record costs an HTTP request each way. Small blobs go with the header; large ones get records of their own,
# which the SuperLink stores once however many devices they go to.
INLINE_BYTES = 1 << 19
MANY_DEVICES, INLINE_FOR_MANY = 10, 1 << 14  # a copy for each of so many would cost the server more than a record
CHUNK_BYTES = 1 << 22
HEADER_BYTES = 1 << 22  # of a device's reply, as JSON
FRAMING = 1 << 16
NOT_OURS = "the message is not one of Meadow's"
TOO_LARGE = "its reply is larger than this model can need"

Chunks = dict[bytes, list[ConfigRecord]]


class OtherProtocol(ValueError):
    pass


class Chunk(ConfigRecord):
    """A record of a part of a blob, under the key "bytes". The part is copied only for as long as it is being read."""

    def __init__(self, part: memoryview) -> None:
        super().__init__({"bytes": b""})
        self._part = part

    def __getitem__(self, key: str) -> Any:
        return bytes(self._part) if key == "bytes" else super().__getitem__(key)

    def items(self) -> ItemsView[str, Any]:
        return ItemsView(self)

    def values(self) -> ValuesView[Any]:
        return ValuesView(self)

    def __eq__(self, other: object) -> bool:
        return Mapping.__eq__(self, other)

    def deflate(self) -> bytes:
        return ConfigRecord(dict(self)).deflate()  # the result names its class, which the receiver must know

    def __reduce__(self) -> tuple[Any, ...]:
        """Become a plain record when Ray sends it to another process."""
        return ConfigRecord, (dict(self),)


@cache
def versions() -> dict[str, str]:
    return {"meadow": VERSION, "flwr": version("flwr")}


def size_of(packet: Packet) -> int:
    return len(json.dumps(packet.header)) + sum(map(len, packet.blobs.values()))


def update_size(request: Packet) -> int:
    """Return the size in bytes of the update that a request asks for, before any compression."""
    header = request.header
    if "train" not in header:
        return int(header.get("secure_sum", {}).get("size", 0))
    return (
        int(4 * header["compression"]["count"]) if "compression" in header else len(request.blobs.get("weights", b""))
    )


def reply_limit(request: Packet) -> int:
    """Return the most bytes that an honest reply can have."""
    weights = update_size(request)
    return weights + weights // 1000 + HEADER_BYTES + FRAMING


def to_records(packet: Packet, shared: Chunks | None = None, inline: int | None = None) -> RecordDict:
    """Encode a packet. Packets that are given the same `shared` have each large blob cut and hashed only once."""
    records, shared = RecordDict(), {} if shared is None else shared
    is_plain = FIRST_CAPABILITIES.issuperset(packet.header.get("needs") or ())
    head = ConfigRecord({"protocol": PROTOCOL if is_plain else WITH_NEEDS, "version": VERSION})
    chunks = {}
    for name, blob in packet.blobs.items():
        if len(blob) <= (inline or INLINE_BYTES):
            head[f"blob:{name}"] = blob
            continue
        if blob not in shared:
            starts = range(0, len(blob), CHUNK_BYTES)
            shared[blob] = [Chunk(memoryview(blob)[start : start + CHUNK_BYTES]) for start in starts]
        chunks[name] = len(shared[blob])
        for index, record in enumerate(shared[blob]):
            records[f"{name}:{index}"] = record
    head["json"] = json.dumps([packet.header, chunks])
    records[HEAD] = head
    return records


def from_records(records: RecordDict, most: float = math.inf) -> Packet:
    """Decode a packet. Raise ValueError if it is not of our protocol, or if its blobs have over `most` bytes."""
    try:
        head = records[HEAD]  # `config_records` would keep every record in a reference cycle, and so in memory
        if not isinstance(head, ConfigRecord):
            raise TypeError
        if head["protocol"] not in (PROTOCOL, WITH_NEEDS):
            theirs = f"Meadow {head.get('version', 'of another version')!s:.40} speaks protocol {head['protocol']!s:.9}"
            raise OtherProtocol(f"{theirs}, and Meadow {VERSION} speaks {PROTOCOL}")
        header, chunks = json.loads(str(head["json"]))
        blobs = {key.removeprefix("blob:"): _bytes(value) for key, value in head.items() if key.startswith("blob:")}
        for name, count in chunks.items():
            pieces = [_bytes(records[f"{name}:{index}"]["bytes"]) for index in range(count)]
            if (most := most - sum(map(len, pieces))) < 0:  # one stored piece can be named any number of times
                raise ValueError(TOO_LARGE)
            blobs[name] = b"".join(filter(None, pieces))  # no copy, if the download has joined them already
        return Packet(dict(header), blobs)
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(NOT_OURS) from error


def _bytes(value: object) -> bytes:
    if not isinstance(value, bytes):
        raise TypeError
    return value
