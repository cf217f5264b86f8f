"""Rows grouped by a column of labels, such as clusters, with sums that merge across batches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csc_array

from slopewise.linalg.arrays import FloatArray, IndexArray

KeyArray = NDArray[np.uint64]


def cast_if_integral(numbers: NDArray[Any]) -> NDArray[Any]:
    """Return floating-point `numbers` as int64 if that is lossless, and otherwise unchanged."""
    if numbers.dtype.kind != "f":
        return numbers
    with np.errstate(invalid="ignore"):
        integers = numbers.astype(np.int64)
    return integers if np.array_equal(integers, numbers) else numbers


class GroupSums:
    """The sum of `rows` for each distinct value of `keys`.

    `+` appends the other's partial sums in place, and combines them when their size has doubled.
    """

    def __init__(self, keys: KeyArray, rows: FloatArray) -> None:
        self._parts = [_sum_by_key(keys, rows)]

    def __add__(self, other: GroupSums) -> GroupSums:
        self._parts += other._parts
        if sum(len(keys) for keys, _ in self._parts) > 2 * len(self._parts[0][0]):
            self.combine_parts()
        return self

    def combine_parts(self) -> tuple[KeyArray, FloatArray]:
        """Combine the partial sums, and return the keys in ascending order with their sums."""
        if len(self._parts) > 1:
            keys, rows = map(np.concatenate, zip(*self._parts, strict=True))
            self._parts.clear()
            self._parts.append(_sum_by_key(keys, rows))
        return self._parts[0]

    def pop_other_groups(self, retained_keys: KeyArray) -> FloatArray:
        """Remove the groups that are not in the sorted `retained_keys`, and return their sums."""
        keys, sums = self.combine_parts()
        retained_mask = (
            retained_keys.take(np.searchsorted(retained_keys, keys), mode="clip") == keys
        )
        if not retained_mask.all():
            self._parts = [(keys[retained_mask], sums[retained_mask])]
        return np.compress(~retained_mask, sums, axis=0)


class KeyCounter:
    """Tracks which keys occur, and which repeat. Counting retains at most two copies of each."""

    def __init__(self, keys: KeyArray) -> None:
        self._parts = [keys]

    def __add__(self, other: KeyCounter) -> KeyCounter:
        self._parts += other._parts
        if sum(map(len, self._parts)) > 2 * len(self._parts[0]):
            self.count_keys()
        return self

    def count_keys(self) -> tuple[int, KeyArray]:
        """Return the number of distinct keys, and the repeated keys in ascending order."""
        keys = np.concatenate(self._parts)
        self._parts = []  # release their memory before the next allocation
        keys.sort()
        keys = np.append(keys[:2], keys[2:][keys[2:] != keys[:-2]])
        self._parts = [keys]
        repeated_keys = keys[1:][keys[1:] == keys[:-1]]
        return len(keys) - len(repeated_keys), repeated_keys


def _sum_by_key(keys: KeyArray, rows: FloatArray) -> tuple[KeyArray, FloatArray]:
    """Return the distinct `keys` in ascending order, and the sum of `rows` for each."""
    distinct_keys, codes = factorize_values(keys)
    row_count = len(keys)
    indicators = csc_array(
        (np.ones(row_count), codes, np.arange(row_count + 1)), (len(distinct_keys), row_count)
    )
    return distinct_keys, indicators @ rows


def factorize_values(values: NDArray[Any]) -> tuple[NDArray[Any], IndexArray]:
    """Return the distinct `values` in ascending order, and each value's index among them.

    Integers in a narrow range use a lookup table, which avoids a sort.
    """
    if values.dtype.kind in "iu" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low < 32 * len(values) and high < 2**63:
            codes = np.subtract(values, low, dtype=np.intp)
            present_mask = np.zeros(high - low + 1, bool)
            present_mask[codes] = True
            offsets = np.flatnonzero(present_mask)
            if len(offsets) < len(present_mask):
                code_by_offset = np.empty(len(present_mask), np.intp)
                code_by_offset[offsets] = np.arange(len(offsets))
                codes = code_by_offset.take(codes)
            return (offsets + low).astype(values.dtype), codes
    return np.unique(values, return_inverse=True)
