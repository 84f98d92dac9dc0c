"""The frames that a trainer and its parent process exchange: a JSON header, then named blobs."""

import json
import struct
from typing import Any, Dict, NamedTuple

LENGTH = struct.Struct("!I")


class Packet(NamedTuple):
    header: Dict[str, Any]
    blobs: Dict[str, bytes]


def write_packet(stream: Any, packet: Packet) -> None:
    sizes = [[name, len(blob)] for name, blob in packet.blobs.items()]
    head = json.dumps([packet.header, sizes]).encode()
    stream.write(LENGTH.pack(len(head)) + head)
    for blob in packet.blobs.values():
        stream.write(blob)
    stream.flush()


def read_packet(stream: Any) -> Packet:
    """Read one frame. Raise EOFError if the other side has gone, even in the middle of the frame."""
    (length,) = LENGTH.unpack(_read_exactly(stream, LENGTH.size))
    header, sizes = json.loads(_read_exactly(stream, length))
    return Packet(header, {name: _read_exactly(stream, size) for name, size in sizes})


def _read_exactly(stream: Any, size: int) -> bytes:
    content: bytes = stream.read(size)
    if len(content) < size:
        raise EOFError
    return content
