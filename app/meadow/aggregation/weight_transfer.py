"""How the model's weights go to each device, and its update comes back, under `training.compression`."""

from dataclasses import replace

import numpy as np

from meadow.aggregation.codec import Codec, ErrorFeedback, digest
from meadow.protocol.replies import Failure
from meadow.runs.checkpoints import Checkpoint, Flat
from meadow.trainer.wire import Packet


class Shipping:
    """Whole weights, both ways."""

    def __init__(self, start: Checkpoint) -> None:
        self.whole = start.weights.tobytes()

    def advance(self, aggregated: Checkpoint) -> Checkpoint:
        """Returns the checkpoint as the devices will have it, which is what the run keeps."""
        self.whole = aggregated.weights.tobytes()
        return aggregated

    def request(self, name: str) -> Packet:
        return Packet({}, {"weights": self.whole})

    def receive(self, name: str, reply: Packet | Failure) -> Packet | Failure:
        return reply


class CompressedShipping(Shipping):
    def __init__(self, start: Checkpoint, kind: str) -> None:
        super().__init__(start)
        self._kind, self._codec = kind, Codec(kind, start.manifest)
        self._feedback = ErrorFeedback(self._codec)
        self._weights: Flat = start.weights
        self._digest, self._before = digest(start.weights), ""
        self._packed: bytes | None = None
        self._holds: dict[str, object] = {}  # by each device's own last word

    def advance(self, aggregated: Checkpoint) -> Checkpoint:
        base = self._weights if self._codec.chains else np.zeros_like(self._weights)
        self._packed, self._weights = self._feedback.pack(aggregated.weights, base)
        self._digest, self._before = digest(self._weights), self._digest
        return super().advance(replace(aggregated, weights=self._weights))

    def request(self, name: str) -> Packet:
        header = {"compression": {"kind": self._kind, "count": len(self._weights), "digest": self._digest}}
        if self._holds.get(name) == self._digest:
            return Packet(header, {})
        if self._packed and (self._holds.get(name) == self._before or not self._codec.chains):
            return Packet(header, {"packed": self._packed})
        return Packet(header, {"weights": self.whole})

    def receive(self, name: str, reply: Packet | Failure) -> Packet | Failure:
        self._holds[name] = None if isinstance(reply, Failure) else str(reply.header.get("holds"))[:64]
        if isinstance(reply, Failure) or "packed" not in reply.blobs:
            return reply
        try:
            return Packet(reply.header, {"weights": self._codec.unpack(reply.blobs["packed"], self._weights).tobytes()})
        except ValueError as error:
            return Failure("rejected", str(error))


def shipping_for(compression: str, start: Checkpoint) -> Shipping:
    return Shipping(start) if compression == "none" else CompressedShipping(start, compression)
