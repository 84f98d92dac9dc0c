"""Many simulated devices' packets in one message, with each blob that they share sent once."""

from collections.abc import Mapping

from meadow.trainer.wire import Packet

BATCH = "batch"


def pack(packets: Mapping[str, Packet]) -> Packet:
    keys: dict[bytes, str] = {}
    entries = {
        name: [
            packet.header,
            {blob_name: keys.setdefault(blob, str(len(keys))) for blob_name, blob in packet.blobs.items()},
        ]
        for name, packet in packets.items()
    }
    needs = sorted({need for packet in packets.values() for need in packet.header.get("needs", ())})
    return Packet({BATCH: entries, "needs": needs}, {key: blob for blob, key in keys.items()})


def unpack(batch: Packet) -> dict[str, Packet]:
    return {
        name: Packet(header, {blob_name: batch.blobs[key] for blob_name, key in keys.items()})
        for name, (header, keys) in batch.header[BATCH].items()
    }
