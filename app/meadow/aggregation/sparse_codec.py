"""`sparse`: only the largest changes are sent, coarsely rounded, in a fixed share of the model's bytes.

Each piece of each tensor has a budget of its own, so that large values cannot crowd out a tensor of small ones.
A message has each piece's `HEAD` and Rice codes, and then the statistics. The codes hold the signs, the gaps between
the changes that are sent, the gaps between those above the first level, and their levels.
"""

import io
import math
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from meadow.aggregation import rice
from meadow.aggregation.pieces import UNREADABLE, WRONG_SHAPE, Changes, Inflater, Piece, PieceCodec
from meadow.runs.checkpoints import Flat, Manifest

SMALLER = 48  # than float32. With its header, a message of the built-in cnn is still over 30 times smaller
LEAST_BYTES = 1024  # about a header's size: fewer would cost a tiny model accuracy, and save little
LEAST_OF_A_PIECE = 8  # bytes, which hold its largest change
FAVOUR = 0.75  # budgets follow this power of a tensor's size, since a weight of a small tensor matters more
PIECE = (1 << 16) - 1
HEAD = struct.Struct("<3H3B2f")  # bytes of code, changes, higher changes; three Rice widths; first level, step
STEP = 1.5  # between levels, in thresholds
FINEST = 2.0**-20  # threshold, as a share of the largest change
TRIES, FULL_ENOUGH = 24, 0.98  # in the search for a threshold


class Selection(NamedTuple):
    """The changes that reach a threshold."""

    places: rice.Numbers
    levels: rice.Numbers  # from 0

    def lists(self) -> list[rice.Numbers]:
        higher = np.flatnonzero(self.levels)
        return [_gaps(self.places), _gaps(higher), self.levels[higher] - 1]

    def bytes_needed(self) -> int:
        return math.ceil((len(self.places) + sum(rice.best_width(each)[1] for each in self.lists())) / 8)

    def change(self, size: int, negative: NDArray[np.bool_], first: float, step: float) -> Flat:
        """Each operation rounds to float32 by itself, so every processor gives the same bits."""
        sizes, change = self.levels.astype(np.float32) * np.float32(step) + np.float32(first), np.zeros(size, "f4")
        change[self.places] = np.where(negative, -sizes, sizes)
        return change


class SparseCodec(PieceCodec):
    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._pieces: list[Piece] = []
        shares, done = [], 0
        for tensor in self._tensors:
            size = tensor.stop - tensor.start
            for start in range(tensor.start, tensor.stop, width := math.ceil(size / math.ceil(size / PIECE))):
                self._pieces.append(piece := Piece(done, [slice(start, min(start + width, tensor.stop))]))
                shares.append(piece.size * size ** (FAVOUR - 1))
                done += piece.size
        spare = max(4 * self.trainable // SMALLER, LEAST_BYTES) - (HEAD.size + LEAST_OF_A_PIECE) * len(shares)
        each = max(spare, 0) / (sum(shares) or 1)
        self._budgets = [min(LEAST_OF_A_PIECE + int(each * share), PIECE) for share in shares]

    def _write(
        self, message: io.BytesIO, change_in: Callable[[Piece], Flat], statistics: Flat, statistics_before: Flat
    ) -> Iterator[tuple[Piece, Flat, Flat]]:
        for piece, budget in zip(self._pieces, self._budgets, strict=True):
            chosen, first, step = _choose(change := change_in(piece), budget)
            negative, lists = change[chosen.places] < 0, chosen.lists()
            widths = [rice.best_width(each)[0] for each in lists]
            code = rice.encode(negative, lists, widths)
            message.write(HEAD.pack(len(code), len(lists[0]), len(lists[1]), *widths, first, step) + code)
            yield piece, change, chosen.change(piece.size, negative, first, step)
        # The bits that differ, with like bytes together: statistics that hardly change then take little room.
        differing = statistics.view("<u4") ^ statistics_before.view("<u4")
        message.write(zlib.compress(differing.view(np.uint8).reshape(-1, 4).T.tobytes()))

    def _read(self, packed: memoryview, statistics_before: Flat) -> tuple[Flat, Changes]:
        parts = []
        for _ in self._pieces:
            size = HEAD.size + int.from_bytes(packed[:2], "little")
            if len(packed) < size:
                raise ValueError(WRONG_SHAPE)
            parts.append(packed[:size])
            packed = packed[size:]
        stream = Inflater(packed)
        differing = np.frombuffer(stream.read(statistics_before.nbytes), np.uint8).reshape(4, -1).T.ravel()
        stream.require_end()
        changes = ((piece, _decode(part, piece.size)) for piece, part in zip(self._pieces, parts, strict=True))
        return (statistics_before.view("<u4") ^ differing.view("<u4")).view("<f4"), changes


def _choose(change: Flat, budget: int) -> tuple[Selection, float, float]:
    """Return the changes to send within `budget` bytes, the size of the first level, and the step to the next."""
    sizes, nothing = np.abs(change).astype(np.float64), np.zeros(0, np.int64)
    if not math.isfinite(largest := sizes.max()):
        return Selection(np.zeros(1, np.int64), np.zeros(1, np.int64)), math.nan, 0
    if not largest:
        return Selection(nothing, nothing), 0, 0
    # Equal changes, as after Adam's first step, must not be all in or all out. So each is ranked up to 1% higher.
    ranks = sizes * (1 + (np.arange(len(sizes)) * 40503 & 0xFFFF) / 0xFFFF / 100)
    low, high, most = largest * FINEST, ranks.max(), 4 * budget  # a change takes two bits at least
    if most < len(ranks):
        low = max(low, np.partition(ranks, -most)[-most])
    places = np.flatnonzero(ranks >= low)
    best, best_threshold, threshold = Selection(np.array([ranks.argmax()]), np.zeros(1, np.int64)), high, low
    for _ in range(TRIES):
        reaching = places[ranks[places] >= threshold]
        levels = np.maximum(sizes[reaching] - threshold, 0) / (STEP * threshold)
        if (needed := (tried := Selection(reaching, levels.astype(np.int64))).bytes_needed()) <= budget:
            best, best_threshold, high = tried, threshold, threshold
        else:
            low, places = threshold, reaching
        if FULL_ENOUGH * budget <= needed <= budget or high < low * 1.00001:
            break
        threshold = math.sqrt(low * high)
    step = float(np.float32(min(STEP * best_threshold, largest))) if best.levels.any() else 0
    return best, float(np.float32((sizes[best.places] - best.levels * step).mean())), step


def _decode(part: memoryview, size: int) -> Flat:
    _, count, higher, *widths, first, step = HEAD.unpack_from(part)
    try:
        negative, lists = rice.decode(part[HEAD.size :], count, (count, higher, higher), widths)
        levels = np.zeros(count, np.int64)
        levels[_places(lists[1])] = lists[2] + 1
        return Selection(_places(lists[0]), levels).change(size, negative, first, step)
    except (ValueError, IndexError) as error:
        raise ValueError(UNREADABLE) from error


def _gaps(places: rice.Numbers) -> rice.Numbers:
    gaps = places.copy()
    gaps[1:] -= places[:-1] + 1
    return gaps


def _places(gaps: rice.Numbers) -> rice.Numbers:
    return np.cumsum(gaps + 1) - 1
