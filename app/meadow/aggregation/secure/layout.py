"""What stands where in the vector of one secure sum: first the change in the weights, if any, and then the figures."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from meadow.aggregation.secure.changes import Change
from meadow.aggregation.secure.figures import Groups, Shapes, format_of
from meadow.aggregation.secure.fixed_point import FIGURES, LARGE_CHANGES, SHORT_BYTES, decode_short, encode_short
from meadow.runs.checkpoints import join_pieces
from meadow.secure_sum.masks import AT_ONCE, Words
from meadow.secure_sum.session import digest

SLACK = 1.9  # the devices' weights in the mean may add up to so many times the divisor. At 2, short words would wrap


class Layout(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    parts: dict[str, Shapes]  # by part, such as `train` or `evaluate`
    trainable: int = 0  # how many weights are
    statistics: int = 0
    divisor: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0  # of each device's weight in the mean
    is_large: bool = False  # whether some device's change needs two words a weight
    steps_before: int = 0  # the same for all, or the server could leave only one device a learning rate above 0

    @property
    def purpose(self) -> str:
        return "+".join(sorted(self.parts))

    @property
    def length(self) -> int:
        """The number of words."""
        figures = sum(format_of(group).words * math.prod(shape) for _, group, _, shape in self._arrays())
        return self._trainable_words + FIGURES.words * self.statistics + figures

    @property
    def size(self) -> int:
        """The number of bytes."""
        return SHORT_BYTES * self._short_words + 8 * (self.length - self._short_words)

    def bound_to(self, model: str) -> str:
        """Return the hash that all devices must agree on. With a layout of its own, a device could be singled out."""
        return digest(model, self.model_dump()).hex()

    def encode(self, parts: Mapping[str, Groups], change: Change | None, secret: bytes) -> Words:
        """Return a device's vector. Raise OverflowError if the sum might not hold it."""
        pieces = []
        if change:
            share = float(parts["train"]["size"]["mean_weight"]) / self.divisor
            if share > SLACK or (change.is_large and not self.is_large):
                raise OverflowError
            if self.is_large:
                pieces.append(LARGE_CHANGES.encode(share * change.trainable, secret))
            else:
                pieces.append(encode_short(change.trainable, share))
            pieces.append(FIGURES.encode(share * change.statistics, secret + b"statistics"))
        for part, group, name, _ in self._arrays():
            pieces.append(format_of(group).encode(parts[part][group][name].ravel(), secret + digest(part, group, name)))
        return np.concatenate(pieces)

    def decode(self, summed: Words) -> tuple[dict[str, Groups], Change | None]:
        """Return the sums of the figures, and the mean change. Raise OverflowError if the change may have wrapped."""
        parts: dict[str, Groups] = {part: {} for part in self.parts}
        start = changes_end = self._trainable_words + FIGURES.words * self.statistics
        for part, group, name, shape in self._arrays():
            words = summed[start : (start := start + format_of(group).words * math.prod(shape))]
            parts[part].setdefault(group, {})[name] = format_of(group).decode(words).reshape(shape)
        if "train" not in parts:
            return parts, None
        if not 0 < (shares := float(parts["train"]["size"]["mean_weight"]) / self.divisor) <= SLACK:
            raise OverflowError
        trainable = (LARGE_CHANGES.decode if self.is_large else decode_short)(summed[: self._trainable_words])
        trainable /= shares
        return parts, Change(trainable, FIGURES.decode(summed[self._trainable_words : changes_end]) / shares)

    def pack(self, words: Words) -> bytes:
        by_word = words.astype("<u8", copy=False).view(np.uint8).reshape(-1, 8)
        short, whole = by_word[: self._short_words, :SHORT_BYTES], by_word[self._short_words :]
        pieces = (short[start : start + AT_ONCE].tobytes() for start in range(0, len(short), AT_ONCE))
        return join_pieces(chain(pieces, [whole]))

    def unpack(self, packed: bytes) -> Words | None:
        """Return the words, or None if the size is wrong."""
        if len(packed) != self.size:
            return None
        by_word, given, short = np.zeros((self.length, 8), np.uint8), np.frombuffer(packed, np.uint8), self._short_words
        by_word[:short, :SHORT_BYTES] = given[: SHORT_BYTES * short].reshape(short, SHORT_BYTES)
        by_word[short:] = given[SHORT_BYTES * short :].reshape(-1, 8)
        return by_word.view("<u8").ravel()

    @property
    def _trainable_words(self) -> int:
        return self.trainable * (LARGE_CHANGES.words if self.is_large else 1)

    @property
    def _short_words(self) -> int:
        return 0 if self.is_large else self.trainable

    def _arrays(self) -> Iterator[tuple[str, str, str, list[int]]]:
        for part, groups in sorted(self.parts.items()):
            for group, arrays in sorted(groups.items()):
                yield from ((part, group, name, shape) for name, shape in sorted(arrays.items()))
