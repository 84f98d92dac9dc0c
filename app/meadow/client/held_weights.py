"""A device's side of `training.compression`: the run's weights as it last had them, to which a difference applies."""

import numpy as np

from meadow.aggregation.codec import Codec, ErrorFeedback, digest
from meadow.runs.checkpoints import Flat, Manifest
from meadow.trainer.wire import Packet


class MissingWeights(Exception):
    """The request builds on weights that this device does not hold, as after a restart."""


class HeldWeights:
    def __init__(self, kind: str, manifest: Manifest) -> None:
        self._codec = Codec(kind, manifest)
        self._feedback = ErrorFeedback(self._codec)
        self._weights: Flat | None = None

    def receive(self, request: Packet) -> bytes:
        """Returns the request's whole weights."""
        terms, weights = request.header["compression"], self._weights
        if "weights" in request.blobs:
            weights = np.frombuffer(request.blobs["weights"], "<f4")
            self._feedback = ErrorFeedback(self._codec)  # what it owed is of a model that has moved on
        elif "packed" in request.blobs:
            base = weights if self._codec.chains else np.zeros(terms["count"], np.float32)
            weights = None if base is None else self._codec.unpack(request.blobs["packed"], base)
        if weights is None or digest(weights) != terms["digest"]:
            raise MissingWeights
        self._weights = weights
        return weights.tobytes()

    def pack(self, trained: bytes) -> bytes:
        assert self._weights is not None
        return self._feedback.pack(np.frombuffer(trained, "<f4"), self._weights)[0]
