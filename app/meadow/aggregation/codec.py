"""`int8` and `float16`: each change is rounded, with a scale for each block, and then Huffman-coded.

A message is one zlib stream, as in Meadow 0.2: every block's scale, the statistics, and then the rounded values.
"""

import hashlib
import io
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meadow.aggregation.pieces import Changes, Inflater, Piece, PieceCodec
from meadow.aggregation.residual import HALF, ResidualInMemory
from meadow.runs.checkpoints import Flat, Manifest

BLOCK = 256  # values that share a scale
PIECE = 256 * BLOCK
LEVELS = {"int8": ("i1", 127), "float16": ("<f2", 1)}  # the type, and a block's largest value in it


def digest(weights: Flat) -> str:
    return hashlib.sha256(weights.data).hexdigest()[:16]


class Codec(PieceCodec):
    def __init__(self, kind: str, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._type, self._largest = np.dtype(LEVELS[kind][0]), LEVELS[kind][1]
        self._room = self.trainable * self._type.itemsize
        self._pieces = [Piece(start, []) for start in range(0, self.trainable, PIECE)]
        done = 0
        for tensor in self._tensors:  # a block runs on from one tensor into the next
            start = tensor.start
            while size := min(tensor.stop - start, PIECE - done % PIECE):
                self._pieces[done // PIECE].spans.append(slice(start, start + size))
                start, done = start + size, done + size
        # float16 is fine enough for the weights themselves, so a device that missed a round can read it too.
        self.chains = kind == "int8"

    def _write(
        self, message: io.BytesIO, change_in: Callable[[Piece], Flat], statistics: Flat, statistics_before: Flat
    ) -> Iterator[tuple[Piece, Flat, Flat]]:
        coder, largest = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY), np.float32(self._largest)
        all_scales: list[NDArray[Any]] = [
            np.maximum.reduceat(np.abs(change_in(piece)), np.arange(0, piece.size, BLOCK)) / largest
            for piece in self._pieces
        ]
        for floats in (*all_scales, statistics):
            message.write(coder.compress(floats.astype("<f4").tobytes()))
        for piece, scales in zip(self._pieces, all_scales, strict=True):
            scaled = (change := change_in(piece)) / np.repeat(np.where(scales > 0, scales, 1), BLOCK)[: piece.size]
            np.clip(scaled, -largest, largest, out=scaled)  # a subnormal scale is inexact
            levels = np.asarray(np.rint(scaled) if self._type.kind == "i" else scaled, self._type)
            message.write(coder.compress(levels.tobytes()))
            yield piece, change, _values(levels, scales)
        message.write(coder.flush())

    def _read(self, packed: memoryview, statistics_before: Flat) -> tuple[Flat, Changes]:
        stream = Inflater(packed)
        scales: Flat = np.frombuffer(stream.read(4 * math.ceil(self.trainable / BLOCK)), "<f4")

        def changes() -> Changes:
            for piece in self._pieces:
                levels = np.frombuffer(stream.read(piece.size * self._type.itemsize), self._type)
                yield piece, _values(levels, scales[piece.start // BLOCK :][: PIECE // BLOCK])
            stream.require_end()

        return np.frombuffer(stream.read(statistics_before.nbytes), "<f4"), changes()


def _values(levels: NDArray[Any], scales: Flat) -> Flat:
    return levels.astype(np.float32) * np.repeat(scales, BLOCK)[: len(levels)]


class ErrorFeedback:
    """Adds each message's rounding error to the next, so that small changes add up and are not lost."""

    def __init__(self, codec: PieceCodec) -> None:
        self._codec, self._residual = codec, ResidualInMemory(np.zeros(codec.trainable, HALF))

    def pack(self, weights: Flat, base: Flat) -> tuple[bytes, Flat]:
        """Return the message, and the weights that its reader will have."""
        read = np.empty_like(base)
        return self._codec.pack(weights, base, self._residual, read), read
