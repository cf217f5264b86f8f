"""The search for the value of a column at which the residuals jump."""

from math import floor, log10

import numpy as np

from slopewise.linalg.arrays import FloatArray, IndexArray

_MIN_SIDE_ROWS = 10


def find_jump_threshold(
    values: FloatArray, residuals: FloatArray, group_codes: IndexArray
) -> float | None:
    """Return the `threshold` for which `values >= threshold` explains most of the `residuals`.

    Each group of `group_codes` has its own line and jump. Return None if no group has
    `_MIN_SIDE_ROWS` rows on each side of any threshold.
    """
    distinct_values, ranks = np.unique(values, return_inverse=True)
    if len(distinct_values) < 4:
        return None
    gains = np.zeros(len(distinct_values) - 1)
    for code in np.unique(group_codes):
        row_mask = group_codes == code
        x, errors = (column[row_mask] - column[row_mask].mean() for column in (values, residuals))
        x /= np.linalg.norm(x) or 1.0
        errors -= x * (x @ errors)
        counts, x_sums, error_sums = (
            np.bincount(ranks[row_mask], column, len(distinct_values)).cumsum()[:-1]
            for column in (np.ones(len(x)), x, errors)
        )
        variations = counts * (1 - counts / len(x)) - x_sums**2
        is_valid = (np.minimum(counts, len(x) - counts) >= _MIN_SIDE_ROWS) & (variations > 1e-6)
        gains += error_sums**2 / np.where(is_valid, variations, np.inf)
    if not gains.any():
        return None
    # Several gaps tie if only other groups have values between them.
    best_indices = np.flatnonzero(gains == gains.max())
    return _find_shortest_decimal(*distinct_values[[best_indices[0], best_indices[-1] + 1]])


def _find_shortest_decimal(low: float, high: float) -> float:
    """Return a number with few digits that is above `low` and at most `high`."""
    min_digits = -floor(log10(max(abs(low), abs(high)))) - 1
    candidates = (
        round(float(value), digits)
        for digits in range(min_digits, min_digits + 16)
        for value in ((low + high) / 2, high)
    )
    return next((value for value in candidates if low < value <= high), float(high))
