"""Finds the values of a class or category column that only damaged lines have."""

import re
from collections.abc import Sequence

import numpy as np

from meadow.data.arrays import Array

TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt):?", re.I)
RARE = 3  # occurrences
RARE_SHARE = 0.02  # relative to the occurrences of an intact value
COMMON = 20


def damaged_codes(names: Sequence[str], codes: Array, is_doubtful: Array, place: int | None, width: int) -> list[int]:
    """Return the codes of the values that come from damaged lines.

    `is_doubtful` marks rows with other signs of damage. `place` is the column's index among the file's `width`.
    """
    counts, clean = (np.bincount(each, minlength=len(names)).tolist() for each in (codes, codes[~is_doubtful]))
    common = {name: count for name, count in zip(names, counts, strict=True) if count >= COMMON}

    def is_damaged(name: str, count: int) -> bool:
        wholes = [each for each in common if count <= max(RARE, RARE_SHARE * common[each])]
        if wholes and TOTAL.fullmatch(name):
            return True
        if place == width - 1:  # the line broke off in this cell, or other text was written straight after it
            return any(is_piece_of(name, each) or (count <= RARE and is_piece_of(each, name)) for each in wholes)
        # In the first column, a line may have broken off with the next line written straight after it.
        pieces = (name.removesuffix(each) for each in wholes if name.endswith(each))
        return place == 0 and count <= RARE and any(each.startswith(piece) for piece in pieces for each in wholes)

    most = max(RARE, RARE_SHARE * max(counts))
    rare = [code for code, count in enumerate(counts) if 0 < count <= most]
    return [
        code for code in rare if (counts[code] <= RARE and not clean[code]) or is_damaged(names[code], counts[code])
    ]


def is_piece_of(piece: str, whole: str) -> bool:
    """Whether `piece` looks like `whole` cut short. Not so for zone1 and zone10, A and A+, or walk and walk_up."""
    rest = whole.removeprefix(piece)
    return rest != whole and bool(rest.strip()) and not piece[-1].isdigit() and rest[0] not in "+-_ "
