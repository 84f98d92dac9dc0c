"""What every codec shares: it rounds the change in the trainable weights piece by piece, and never copies them all."""

import io
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from meadow.aggregation.residual import Residual
from meadow.runs.checkpoints import Flat, Manifest

UNREADABLE = "its compressed update cannot be read"
WRONG_SHAPE = "its compressed update has the wrong shape"
INFLATED_AT_ONCE = 1 << 16


class Piece(NamedTuple):
    """Some of the flat weights, as one vector."""

    start: int  # among the trainable weights
    spans: list[slice]  # of the flat weights

    @property
    def size(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    def of(self, weights: Flat) -> Flat:
        return np.concatenate([weights[:0], *(weights[span] for span in self.spans)])

    def put(self, values: Flat, weights: Flat) -> None:
        done = 0
        for span in self.spans:
            weights[span] = values[done : (done := done + span.stop - span.start)]


Changes = Iterator[tuple[Piece, Flat]]


class PieceCodec(ABC):
    """Statistics travel unrounded, since a rounded variance could be negative."""

    chains = True  # whether the server sends the change since the last round, and not the weights themselves
    # Bytes to reserve for a message. A buffer that grows leaves its earlier copies in the process's memory.
    _room = 0

    def __init__(self, manifest: Manifest) -> None:
        self._tensors: list[slice] = []  # the trainable ones
        self._statistics, self.size = Piece(0, []), 0
        for entry in manifest:
            if entry["kind"] != "frozen" and (size := math.prod(entry["shape"])):
                spans = self._tensors if entry["kind"] == "trainable" else self._statistics.spans
                spans.append(slice(self.size, self.size + size))
                self.size += size
        self.trainable = self.size - self._statistics.size

    def pack(self, weights: Flat, base: Flat, residual: Residual | None = None, rounded: Flat | None = None) -> bytes:
        """Return the message. `rounded`, which may be `weights` itself, gets the weights that its reader will have."""

        def change_in(piece: Piece) -> Flat:
            change = piece.of(weights) - piece.of(base)
            return change + residual.read(piece.start, piece.size) if residual else change

        message, statistics = io.BytesIO(bytes(self._room)), self._statistics.of(weights)
        with np.errstate(all="ignore"):  # NaN travels in the message, and is found in the weights that it gives
            for piece, meant, sent in self._write(message, change_in, statistics, self._statistics.of(base)):
                after = (before := piece.of(base)) + sent
                if residual:
                    residual.write(piece.start, meant - (after - before))
                if rounded is not None:
                    piece.put(after, rounded)
        if rounded is not None:
            self._statistics.put(statistics, rounded)
        message.truncate()
        return message.getvalue()

    def unpack(self, packed: bytes, base: Flat) -> Flat:
        """Return the weights, bit for bit the same on every processor. Raise ValueError if they do not fit."""
        self.apply(packed, weights := base.copy())
        return weights

    def apply(self, packed: bytes, weights: Flat) -> None:
        """Unpack in place. After a ValueError, the weights are of no use."""
        with np.errstate(all="ignore"):
            statistics, changes = self._read(memoryview(packed), self._statistics.of(weights))
            self._statistics.put(statistics, weights)
            for piece, change in changes:
                piece.put(piece.of(weights) + change, weights)

    @abstractmethod
    def _write(
        self, message: io.BytesIO, change_in: Callable[[Piece], Flat], statistics: Flat, statistics_before: Flat
    ) -> Iterator[tuple[Piece, Flat, Flat]]:
        """Write the message, and yield each piece in order, with its change before and after rounding."""

    @abstractmethod
    def _read(self, packed: memoryview, statistics_before: Flat) -> tuple[Flat, Changes]:
        """Return the statistics, and each piece's change."""


class Inflater:
    """Reads a zlib stream in parts, so that a small message cannot take more memory than the model needs."""

    def __init__(self, packed: memoryview) -> None:
        self._left, self._stream = packed, zlib.decompressobj()

    def read(self, size: int) -> bytes:
        if len(plain := self._up_to(size)) < size:
            raise ValueError(WRONG_SHAPE)
        return plain

    def require_end(self) -> None:
        if self._up_to(1) or not self._stream.eof or self._stream.unused_data or self._left:
            raise ValueError(WRONG_SHAPE)

    def _up_to(self, size: int) -> bytes:
        parts = []
        while size and not self._stream.eof:
            if not (given := self._stream.unconsumed_tail):
                given, self._left = bytes(self._left[:INFLATED_AT_ONCE]), self._left[INFLATED_AT_ONCE:]
            try:
                parts.append(self._stream.decompress(given, size))
            except zlib.error as error:
                raise ValueError(UNREADABLE) from error
            if not (given or parts[-1]):
                break
            size -= len(parts[-1])
        return b"".join(parts)
