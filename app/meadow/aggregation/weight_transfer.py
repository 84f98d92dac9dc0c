"""The stage for `training.compression`: weights travel as a rounded difference from weights that both sides hold."""

from dataclasses import replace

import numpy as np

from meadow.aggregation.codec import Codec, ErrorFeedback, digest
from meadow.aggregation.stages import Blobs, Options, Stage
from meadow.protocol.replies import Failure
from meadow.runs.checkpoints import Checkpoint, Flat, Manifest
from meadow.settings import Training
from meadow.trainer.wire import Packet


class MissingWeights(Exception):
    """The request builds on weights that this device does not hold, as after a restart."""


class Compression(Stage):
    """The error-feedback residuals are not saved in checkpoints."""

    def __init__(self, options: Options, manifest: Manifest, stays_up: bool = True) -> None:
        super().__init__(options, manifest, stays_up)
        self._codec = Codec(options["kind"], manifest)
        self._feedback = ErrorFeedback(self._codec)
        self._digest = self._digest_before = ""  # of this round's weights, and of the last round's
        self._packed: bytes | None = None  # on the server: the difference between those
        self._holds: dict[str, object] = {}  # on the server: the digest that each device last reported
        self._held: Flat | None = None  # on a device: this round's weights

    @classmethod
    def options_for(cls, settings: Training) -> Options | None:
        return None if settings.compression == "none" else {"kind": settings.compression}

    def write_request(self, device: str, blobs: Blobs, current: Checkpoint) -> Packet:
        self._digest = self._digest or digest(current.weights)
        options = self.options | {"count": len(current.weights), "digest": self._digest}
        others = {name: blob for name, blob in blobs.items() if name != "weights"}
        if self._holds.get(device) == self._digest:
            return Packet(options, others)
        if self._packed and (self._holds.get(device) == self._digest_before or not self._codec.chains):
            return Packet(options, others | {"packed": self._packed})
        return Packet(options, blobs)

    def read_reply(self, device: str, reply: Packet | Failure, current: Checkpoint) -> Packet | Failure:
        self._holds[device] = None if isinstance(reply, Failure) else str(reply.header.get("holds"))[:64]
        if isinstance(reply, Failure) or "packed" not in reply.blobs:
            return reply
        blobs = dict(reply.blobs)
        try:
            blobs["weights"] = self._codec.unpack(blobs.pop("packed"), current.weights).tobytes()
        except ValueError as error:
            return Failure("rejected", str(error))
        return Packet(reply.header, blobs)

    def finish_round(self, stepped: Checkpoint, current: Checkpoint) -> Checkpoint:
        """Round the new weights, so that the run keeps exactly what the devices will have."""
        base = current.weights if self._codec.chains else np.zeros_like(current.weights)
        self._packed, weights = self._feedback.pack(stepped.weights, base)
        self._digest, self._digest_before = digest(weights), self._digest or digest(current.weights)
        return replace(stepped, weights=weights)

    def suits(self, options: Options) -> bool:
        return bool(options["kind"] == self.options["kind"])

    def read_request(self, request: Packet) -> Blobs:
        options, blobs, weights = request.header, dict(request.blobs), self._held
        packed = blobs.pop("packed", None)
        if "weights" in blobs:
            weights = np.frombuffer(blobs["weights"], "<f4")
            self._feedback = ErrorFeedback(self._codec)  # the old residual belongs to weights that are gone
        elif packed is not None:
            base = weights if self._codec.chains else np.zeros(options["count"], np.float32)
            weights = None if base is None else self._codec.unpack(packed, base)
        if weights is None or digest(weights) != options["digest"]:
            raise MissingWeights
        self._held, self._digest = weights, options["digest"]
        return blobs | {"weights": weights.tobytes()}

    def write_reply(self, reply: Packet, received: Blobs) -> Packet:
        assert self._held is not None
        blobs = dict(reply.blobs)
        if "weights" in blobs:
            blobs["packed"] = self._feedback.pack(np.frombuffer(blobs.pop("weights"), "<f4"), self._held)[0]
        return Packet(reply.header | ({"holds": self._digest} if self.stays_up else {}), blobs)
