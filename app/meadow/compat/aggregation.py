"""The released classes for a round's updates and for compression, over `meadow.aggregation`."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from meadow.aggregation import pipeline
from meadow.aggregation.device_files import residuals_folder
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

    def advance(self, aggregated: Checkpoint) -> Checkpoint:
        """Stages work in place and return read-only weights. As released, both arrays are the caller's."""
        kept = super().advance(replace(aggregated, weights=aggregated.weights.copy()))
        return replace(kept, weights=kept.weights.copy())


class CompressedShipping(Shipping):
    def __init__(self, start: Checkpoint, kind: str) -> None:
        pipeline.Stages.__init__(self, {"compression": {"kind": kind}}, start)


def shipping_for(compression: str, start: Checkpoint) -> Shipping:
    return Shipping(start) if compression == "none" else CompressedShipping(start, compression)


class _WithoutADevice(Compression):
    def __init__(self, kind: str, manifest: Manifest) -> None:
        super().__init__({"kind": kind}, manifest)
        self._folder = TemporaryDirectory(prefix="meadow-")

    def _records(self) -> Path:
        return Path(self._folder.name)

    def _residuals(self) -> Path:
        return residuals_folder(self._records(), "", private=False)


class HeldWeights:
    def __init__(self, kind: str, manifest: Manifest) -> None:
        self._stage, self._received = _WithoutADevice(kind, manifest), dict[str, bytes]()

    def receive(self, request: Packet) -> bytes:
        options = {key: request.header["compression"][key] for key in ("kind", "count", "digest")}
        self._received = self._stage.read_request(Packet(options, request.blobs))
        return self._received["weights"]

    def pack(self, trained: bytes) -> bytes:
        return self._stage.write_reply(Packet({}, {"weights": trained}), self._received).blobs["packed"]
