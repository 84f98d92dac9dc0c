"""What the server and a device say to each other: a Packet, carried in a Flower message's records."""

import json

from flwr.app import ConfigRecord, RecordDict

from meadow.trainer.wire import Packet
from meadow.version import VERSION

PROTOCOL = 2
HEAD = "meadow"
# Each record costs a request each way. Small blobs ride with the header; large ones get records of their own,
# which the SuperLink stores once however many devices they go to.
INLINE_BYTES = 1 << 19
CHUNK_BYTES = 1 << 22


def to_records(packet: Packet) -> RecordDict:
    records = RecordDict()
    head = ConfigRecord({"protocol": PROTOCOL})
    chunks = {}
    for name, blob in packet.blobs.items():
        if len(blob) <= INLINE_BYTES:
            head[f"blob:{name}"] = blob
            continue
        starts = range(0, len(blob), CHUNK_BYTES)
        chunks[name] = len(starts)
        for index, start in enumerate(starts):
            records[f"{name}:{index}"] = ConfigRecord({"bytes": blob[start : start + CHUNK_BYTES]})
    head["json"] = json.dumps([packet.header, chunks])
    records[HEAD] = head
    return records


def from_records(records: RecordDict) -> Packet:
    """Raises ValueError for anything but a packet of our protocol."""
    try:
        head = records.config_records[HEAD]
        if head["protocol"] != PROTOCOL:
            raise ValueError(
                f"the other side speaks protocol {head['protocol']!r}, and Meadow {VERSION} "
                f"speaks {PROTOCOL}: install the same Meadow on both"
            )
        header, chunks = json.loads(str(head["json"]))
        blobs = {key.removeprefix("blob:"): _bytes(value) for key, value in head.items() if key.startswith("blob:")}
        for name, count in chunks.items():
            blobs[name] = b"".join(_bytes(records.config_records[f"{name}:{index}"]["bytes"]) for index in range(count))
        return Packet(dict(header), blobs)
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("the message is not one of Meadow's") from error


def _bytes(value: object) -> bytes:
    if not isinstance(value, bytes):
        raise TypeError
    return value
