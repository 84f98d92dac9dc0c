"""The released classes for a round's updates and for compression, over `meadow.aggregation`."""

from dataclasses import replace

from meadow.aggregation import pipeline
from meadow.aggregation.weight_transfer import Compression
from meadow.protocol.replies import Result
from meadow.runs.checkpoints import Checkpoint, Manifest
from meadow.trainer.wire import Packet


class Harvest(pipeline.Accumulator):
    def take(self, name: str, result: Result) -> Result:
        self.add([(name, result)])
        return replace(result, weights=None)


class Aggregation(pipeline.Aggregation):
    def harvest(self, current: Checkpoint) -> Harvest:
        return Harvest(len(current.weights), self.mean_only)


class Shipping(pipeline.Stages):
    def __init__(self, start: Checkpoint) -> None:
        super().__init__({}, start)


class CompressedShipping(Shipping):
    def __init__(self, start: Checkpoint, kind: str) -> None:
        pipeline.Stages.__init__(self, {"compression": {"kind": kind}}, start)


def shipping_for(compression: str, start: Checkpoint) -> Shipping:
    return Shipping(start) if compression == "none" else CompressedShipping(start, compression)


class HeldWeights:
    def __init__(self, kind: str, manifest: Manifest) -> None:
        self._stage = Compression({"kind": kind}, manifest)

    def receive(self, request: Packet) -> bytes:
        return self._stage.read_request(Packet(request.header["compression"], request.blobs))["weights"]

    def pack(self, trained: bytes) -> bytes:
        return self._stage.write_reply(Packet({}, {"weights": trained}), {}).blobs["packed"]
