"""Double-double arithmetic (Dekker, 1971): 32 digits, with each number a sum of two floats."""

from typing import Any

import numpy as np

DoubleDouble = tuple[Any, Any]
"""The high part, which is the value rounded to a float, and the low part: its rounding error."""


def add_pairs(left: DoubleDouble, right: DoubleDouble) -> DoubleDouble:
    """Return `left` + `right`, elementwise."""
    total, error = add_with_error(left[0], right[0])
    return add_with_error(total, error + left[1] + right[1])


def multiply_pairs(left: DoubleDouble, right: DoubleDouble) -> DoubleDouble:
    """Return `left` · `right`, elementwise."""
    product = left[0] * right[0]
    a_high, a_low = _split_mantissa(left[0])
    b_high, b_low = _split_mantissa(right[0])
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return product, error + (left[0] * right[1] + left[1] * right[0])


def add_with_error(left: Any, right: Any) -> DoubleDouble:
    """Return the rounded sum of two floats and its exact rounding error, by Knuth's TwoSum."""
    total = left + right
    virtual_right = total - left
    return total, (left - (total - virtual_right)) + (right - virtual_right)


def sum_pairs(values: DoubleDouble, axis: int) -> DoubleDouble:
    """Return the sum of `values` along `axis`."""
    high, low = values
    # The leading parts are rounded to one coarse grid, so that their sum is exact.
    max_magnitude = np.abs(high).max(axis=axis, keepdims=True, initial=0)
    grid = np.ldexp(1.0, np.frexp(max_magnitude * (high.shape[axis] + 2))[1])
    leading = (high + grid) - grid
    return add_with_error(leading.sum(axis=axis), ((high - leading) + low).sum(axis=axis))


def _split_mantissa(value: Any) -> DoubleDouble:
    """Split `value` into two 26-bit parts, whose products are exact, by Veltkamp's method."""
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high
