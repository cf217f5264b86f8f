"""Numerical tests of whether a row holds the sums, or another statistic, of other rows.

A `sums_and_counts` array has the shape (2, column_count): each column's sum over some rows, and
its count of finite values.
"""

from typing import Any, Literal

import numpy as np

from slopewise.linalg.arrays import BoolArray, FloatArray

LabeledStatistic = Literal["sum", "mean", "other"]
"""The statistic that a row's label names."""
_MIN_SUMMED_ROWS = 3


def stack_sums_and_counts(values: FloatArray) -> FloatArray:
    """Return the `sums_and_counts` of one row of `values`, or of each row of a matrix."""
    is_finite = np.isfinite(values)
    return np.stack([np.where(is_finite, values, 0), is_finite], axis=-2)


@np.errstate(all="ignore")
def is_subtotal_row(values: FloatArray, spans: FloatArray, has_other_total_rows: bool) -> bool:
    """Return whether the `values` of a row labeled as a total are the sums of one of `spans`.

    `spans` stacks the `sums_and_counts` of several ranges of rows. A column of rates may hold the
    mean instead, and two matching columns can suffice. A sum of one row, or of zeros, counts only
    if `has_other_total_rows`.
    """
    sums, counts = spans[:, 0], spans[:, 1]
    nonzero_count = _count_nonzero_values(values)
    is_sum = _is_close_after_rounding(values, sums, counts)
    is_mean = _is_close_after_rounding(values, sums / counts)
    matched_counts = (is_sum | is_mean).sum(axis=1)
    multirow_sum_counts = (is_sum & (counts > 1)).sum(axis=1)
    is_full_match = (multirow_sum_counts > 0) & (matched_counts == nonzero_count)

    has_distinctive_sum = (is_sum & _is_distinctive(values)).any(axis=1)
    is_mostly_sums = 2 * multirow_sum_counts > nonzero_count
    is_strong_match = (multirow_sum_counts > 1) & (is_mostly_sums | has_distinctive_sum)

    # The total of one row, or of zeros, is no evidence unless the table has other totals.
    is_equal = (is_sum | ~(np.abs(sums - values) > 1e-6)).all(axis=1)
    is_trivial_match = is_equal & ((counts.max(axis=1) == 1) | (nonzero_count == 0))
    is_trivial_match &= has_other_total_rows & counts.any(axis=1) & np.isfinite(values).any()
    return bool((is_full_match | is_strong_match | is_trivial_match).any())


@np.errstate(all="ignore")
def is_statistic_row(
    values: FloatArray,
    sums_and_counts: FloatArray,
    data_rows: FloatArray,
    labeled_statistic: LabeledStatistic | None,
    has_separator_or_label: bool,
    has_all_rows: bool,
) -> bool:
    """Return whether the `values` of a first or trailing row are one statistic of the others.

    `sums_and_counts` covers all those rows, and `data_rows` holds the first of them. Extremes and
    standard deviations are tested only if `has_all_rows`. `has_separator_or_label` says that the
    row is separated from the data, or has a label such as "All". A row with neither that nor a
    `labeled_statistic` needs stronger numerical evidence.
    """
    sums, counts = sums_and_counts
    nonzero_count = _count_nonzero_values(values)
    if is_marked := labeled_statistic or has_separator_or_label:
        min_row_count, min_nonzero_count, min_ratio = _MIN_SUMMED_ROWS, 1, 1.5
    else:
        min_row_count, min_nonzero_count, min_ratio = 5, 2, 2.2
    if counts.max() < _MIN_SUMMED_ROWS:
        return False
    minimum, maximum = np.fmin.reduce(data_rows), np.fmax.reduce(data_rows)
    if not (is_marked or (np.abs(values) > np.fmax(-minimum, maximum)).any()):
        return False  # Both tests of an unmarked row need such a value, and most rows have none.
    if labeled_statistic in (None, "sum") and _has_exact_sums(values, sums, minimum, maximum):
        return True
    if counts.max() < min_row_count or nonzero_count < min_nonzero_count:
        return False
    mean = sums / counts
    # A column that doubles in each row also ends in its sum, but is only twice its maximum.
    is_outlier = (np.abs(values) > min_ratio * np.fmax(-minimum, maximum)).any()
    may_be_any_statistic = (
        not labeled_statistic
        and has_separator_or_label
        and nonzero_count > 1
        and (values % 1 > 0).any()
    )
    match_masks = []
    if labeled_statistic == "sum" or (not labeled_statistic and is_outlier):
        match_masks.append(_is_close_after_rounding(values, sums, counts))
    if labeled_statistic == "mean" or may_be_any_statistic:
        match_masks.append(_is_close_after_rounding(values, mean))
    if has_all_rows and (labeled_statistic == "other" or may_be_any_statistic):
        sum_of_squares = np.nansum((data_rows - mean) ** 2, axis=0)
        population_sd, sample_sd = np.sqrt(sum_of_squares / [counts, counts - 1])
        for statistic in (minimum, maximum, counts, population_sd, sample_sd):
            match_masks.append(_is_close_after_rounding(values, statistic))
    return any(mask.sum() == nonzero_count for mask in match_masks)


def _has_exact_sums(
    values: FloatArray, sums: FloatArray, minimum: FloatArray, maximum: FloatArray
) -> bool:
    """Return whether two distinctive `values` equal `sums` exactly, and the rest are no outliers.

    A rate or a year in such a row lies between the `minimum` and `maximum` of its column.
    """
    is_sum = np.isclose(values, sums, rtol=1e-9, atol=0)
    ratios = np.abs(values) / np.fmax(-minimum, maximum)
    is_evidence = is_sum & _is_distinctive(values) & (ratios > 1) & (ratios != 2)  # Or it doubles.
    is_outlier = (values < minimum) | (values > maximum)
    is_explained = ~is_outlier | _is_close_after_rounding(values, sums, 1) | (values == 0)
    return bool(is_evidence.sum() > 1 and is_explained.all())


def _is_distinctive(values: FloatArray) -> BoolArray:
    """Return where `values` are not small integers, which could equal a sum by chance."""
    return np.asarray((np.abs(values) >= 100) | (values % 1 > 0))


def _is_close_after_rounding(
    values: FloatArray, expected: FloatArray, summand_count: Any = 0
) -> BoolArray:
    """Return where nonzero `values` equal `expected` to as many decimals as they have.

    For a sum, the tolerance also allows for the rounding of each of its `summand_count` terms.
    """
    rounding_errors = np.abs([np.round(values, decimals) - values for decimals in range(9)])
    decimal_counts = (rounding_errors > 1e-12).sum(axis=0)
    tolerance = 10.0**-decimal_counts * (0.51 + 0.75 * np.sqrt(summand_count))
    if np.any(summand_count):
        tolerance = np.minimum(tolerance, np.abs(values) / 200)
    is_close = np.abs(values - expected) <= tolerance + 1e-9 * np.abs(values)
    return np.asarray(is_close & (values != 0))


def _count_nonzero_values(values: FloatArray) -> int:
    """Count the `values` that are finite and not zero."""
    return int((np.isfinite(values) & (values != 0)).sum())
