"""Weights in fewer bytes: their difference from weights that both sides hold, rounded, and then Huffman-coded."""

import hashlib
import math
import zlib

import numpy as np

from meadow.runs.checkpoints import Flat, Manifest, trainable_mask

BLOCK = 256  # values that share a scale
LEVELS = {"int8": ("i1", 127), "float16": ("<f2", 1)}  # the type, and a block's largest value in it


def digest(weights: Flat) -> str:
    return hashlib.sha256(weights.data).hexdigest()[:16]


class Codec:
    """Packs the trainable weights. Statistics travel unrounded, since a rounded variance could be negative."""

    def __init__(self, kind: str, manifest: Manifest) -> None:
        self._type, self._largest = np.dtype(LEVELS[kind][0]), LEVELS[kind][1]
        self._trainable = trainable_mask(manifest)
        self._count = int(self._trainable.sum())
        self._blocks = math.ceil(self._count / BLOCK)
        # float16 is fine enough for the weights themselves, so a device that missed a round can read it too.
        self.chains = kind == "int8"

    def pack(self, weights: Flat, base: Flat) -> bytes:
        blocks = np.zeros((self._blocks, BLOCK), np.float32)
        with np.errstate(all="ignore"):  # NaN ends up in a scale, and is found on unpacking
            blocks.reshape(-1)[: self._count] = (weights - base)[self._trainable]
            scales = np.abs(blocks).max(axis=1, keepdims=True) / np.float32(self._largest)
            blocks /= np.where(scales > 0, scales, 1)
            np.clip(blocks, -self._largest, self._largest, out=blocks)  # a subnormal scale is inexact
            levels = (np.rint(blocks) if self._type.kind == "i" else blocks).astype(self._type)
        coder = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
        parts = (scales.astype("<f4"), weights[~self._trainable].astype("<f4"), levels.reshape(-1)[: self._count])
        return b"".join([*(coder.compress(part.tobytes()) for part in parts), coder.flush()])

    def unpack(self, packed: bytes, base: Flat) -> Flat:
        """Return the weights, bit for bit the same on every processor. Raise ValueError if they do not fit."""
        floats = self._blocks + len(base) - self._count
        size = 4 * floats + self._count * self._type.itemsize
        try:
            plain = zlib.decompressobj().decompress(packed, size + 1)
        except zlib.error as error:
            raise ValueError("its compressed update cannot be read") from error
        if len(plain) != size:
            raise ValueError("its compressed update has the wrong shape")
        scales, statistics = np.split(np.frombuffer(plain, "<f4", floats), [self._blocks])
        levels, weights = np.frombuffer(plain, self._type, offset=4 * floats), base.copy()
        with np.errstate(all="ignore"):
            weights[self._trainable] += levels.astype(np.float32) * np.repeat(scales, BLOCK)[: self._count]
        weights[~self._trainable] = statistics
        return weights


class ErrorFeedback:
    """Adds each message's rounding error to the next, so that small changes add up and are not lost."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._residual: Flat | np.float32 = np.float32(0)

    def pack(self, weights: Flat, base: Flat) -> tuple[bytes, Flat]:
        """Return the message, and the weights that its reader will have."""
        with np.errstate(all="ignore"):
            meant = weights + self._residual
            read = self._codec.unpack(packed := self._codec.pack(meant, base), base)
            self._residual = np.nan_to_num(meant - read, posinf=0, neginf=0)
        return packed, read
