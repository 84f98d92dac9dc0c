"""Finds a column's outliers, such as the 65535 or -9999 of a sensor that failed to read."""

import numpy as np

from meadow.data.arrays import Array

FAR = 20  # times the range of the other values
FAR_FROM_A_CONSTANT = 1000  # times that constant, or 1
RARE, RARE_FOR_ONE_VALUE = 0.02, 0.25  # shares of all values
CODES, SMALLEST_CODE = 3, 999  # up to 3 different values of 999 or more are error codes, however common
FEWEST, SAMPLED = 20, 20_000


def outlier_bounds(values: Array) -> tuple[float, float] | None:
    """Return the bounds of the normal values, or None without outliers. Only values past a wide gap are outliers.

    So a long tail has none.
    """
    known = values[~np.isnan(values)]
    if len(known) < FEWEST:
        return None
    sample = np.sort(known[:: max(1, len(known) // SAMPLED)]).astype(np.float64)
    low, high = -_upper_bound(-sample[::-1]), _upper_bound(sample)
    return (low, high) if known.min() < low or known.max() > high else None


def error_codes(labels: Array) -> Array:
    """Return which labels are an error code: a single large outlier value. Varied outliers may be real targets."""
    low, high = outlier_bounds(labels) or (-np.inf, np.inf)
    is_outlier: Array = (labels < low) | (labels > high)
    is_code = len(np.unique(labels[is_outlier])) == 1 and len(np.unique(labels[(labels >= low) & (labels <= high)])) > 1
    return is_outlier & (is_code and abs(labels[is_outlier][0]) >= SMALLEST_CODE)


def _upper_bound(ordered: Array) -> float:
    count = len(ordered)
    floor, upper = ordered[count // 4], ordered[count // 2 :]
    reach = np.where(upper > floor, FAR * (upper - floor), FAR_FROM_A_CONSTANT * max(abs(floor), 1))
    share_above = np.arange(len(upper))[::-1] / count
    following = np.append(upper[1:], np.inf)
    kinds_above = np.cumsum((following != upper)[::-1])[::-1] - 1
    is_rare = (share_above <= max(1 / count, RARE)) | ((kinds_above == 1) & (share_above <= RARE_FOR_ONE_VALUE))
    is_rare |= (kinds_above <= CODES) & (np.abs(following) >= SMALLEST_CODE)
    gap = np.flatnonzero((following - upper > reach) & is_rare)[0]
    return float(min(upper[gap] + reach[gap], np.finfo(np.float32).max))
