"""Finds the values of a class or category column that only damaged lines have."""

from collections.abc import Sequence

import numpy as np

from meadow.data.arrays import Array

RARE = 3  # occurrences
COMMON = 20


def stray_values(names: Sequence[str], codes: Array, is_garbled: Array, place: int | None, width: int) -> list[int]:
    """Return their codes. `is_garbled` marks the rows with an unreadable number, and `place` is the column's."""
    counts, sound = (np.bincount(each, minlength=len(names)) for each in (codes, codes[~is_garbled]))
    common = [name for name, count in zip(names, counts, strict=True) if count >= COMMON]

    def is_torn(name: str) -> bool:
        if place == width - 1:  # the line broke off in this cell
            return bool(name) and any(is_piece_of(name, each) for each in common)
        # The next line was written straight after the piece.
        pieces = (name.removesuffix(each) for each in common if name.endswith(each))
        return place == 0 and any(each.startswith(piece) for piece in pieces for each in common)

    rare = np.flatnonzero((counts > 0) & (counts <= RARE)).tolist()
    return [code for code in rare if not sound[code] or is_torn(names[code])]


def is_piece_of(piece: str, whole: str) -> bool:
    """Whether `whole` cut short would give it. zone1 is no piece of zone10, nor A of A+."""
    rest = whole.removeprefix(piece)
    return rest != whole and bool(rest.strip()) and not piece[-1].isdigit() and rest[0] not in "+-"
