"""Tells a real difference between two outputs of a model from one that rounding explains."""

from typing import Any

import numpy as np


def are_within_rounding(found: Any, expected: Any, is_coarse: bool) -> bool:
    """`is_coarse` says that the model computes with 16 bits."""
    tolerance = (0.02 if is_coarse else 1e-3) * np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    return bool(found.shape == expected.shape and np.allclose(found, expected, 0, tolerance, equal_nan=True))
