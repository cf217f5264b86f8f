"""Gram statistics for each of many groups of rows, each about an origin of its own.

The statistics of a group are one contiguous record, so adding a row touches few cache lines.
"""

from collections.abc import Sequence
from copy import copy
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slopewise.kernel import get_kernel
from slopewise.kernel.layout import RECORD_TILE, RecordRow
from slopewise.linalg.arrays import FloatArray, IndexArray, Vector
from slopewise.linalg.gram import AffineBasis
from slopewise.linalg.products import accumulate_moments
from slopewise.linalg.row_groups import RowGroups, split_rows_by_code
from slopewise.linalg.tiling import iter_row_chunks
from slopewise.thresholds import get_thresholds
lazy from slopewise.kernel.calls import accumulate_group_records

_ORIGIN, _LOW, _HIGH, _MOMENTS = RecordRow
_MIN_SEGMENT_ROWS = 2**16
_MIN_SEGMENT_ROWS_PER_GROUP = 1024
_SAMPLE_STRIDE = 31
_CHUNK_CELLS = 2**19
_MIN_PRODUCTS_PER_CALL = 2**12
"""For a group with this many products, one matrix product is faster than elementwise ones."""


class WeightedColumns(NamedTuple):
    """Vectors and matrices whose columns are accumulated together."""

    arrays: Sequence[Vector]
    weights: Vector | None = None
    is_centered: bool = False
    """Whether the rows are near zero in every group, so that they need no origin."""

    @property
    def column_count(self) -> int:
        return sum(1 if array.ndim == 1 else array.shape[1] for array in self.arrays)

    def take_rows(self, rows: slice) -> WeightedColumns:
        weights = None if self.weights is None else self.weights[rows]
        return self._replace(arrays=[array[rows] for array in self.arrays], weights=weights)


class GroupMoments:
    """Σ weight · (z, 1)(z, 1)ᵀ over the rows z − origin of each group, and the bounds of z.

    A record's rows are the origin, the minima, the maxima, and then the moments, of which only the
    lower triangle is valid. Rows are padded to whole cache lines.
    """

    def __init__(self, column_count: int, group_count: int = 0) -> None:
        self.column_count = column_count
        self.records = self._allocate_records(group_count)
        self._row_counts, self._rounding_variances = np.zeros((2, group_count))
        """The latter sums, over all additions, the square of the rows already in the total."""

    def __len__(self) -> int:
        return len(self.records)

    @staticmethod
    def get_record_shape(column_count: int) -> tuple[int, int]:
        return _MOMENTS + column_count + 1, (column_count // RECORD_TILE + 1) * RECORD_TILE

    @property
    def origin(self) -> FloatArray:
        return self.records[:, _ORIGIN, : self.column_count]

    @property
    def low(self) -> FloatArray:
        return self.records[:, _LOW, : self.column_count]

    @property
    def high(self) -> FloatArray:
        return self.records[:, _HIGH, : self.column_count]

    @property
    def _lower_moments(self) -> FloatArray:
        return self.records[:, _MOMENTS:, : self.column_count + 1]

    @property
    def summation_errors(self) -> FloatArray:
        """The typical relative rounding error of each group's sums, in units of machine epsilon."""
        return np.asarray(1 + np.sqrt(self._rounding_variances) / (4 * self._row_counts + 1))

    @property
    def is_finite(self) -> bool:
        """Whether no value that was added is NaN or infinite."""
        return bool(np.isfinite(self._lower_moments[:, -1]).all())

    def compute_moments(self) -> FloatArray:
        """Return the symmetric matrix of each group."""
        lower = self._lower_moments
        return np.where(np.tri(self.column_count + 1, dtype=bool), lower, lower.mT)

    def take_groups(self, indices: IndexArray | slice) -> GroupMoments:
        subset = copy(self)
        subset.records, subset._row_counts = self.records[indices], self._row_counts[indices]
        subset._rounding_variances = self._rounding_variances[indices]
        return subset

    def grow_to(self, capacity: int) -> None:
        """Append empty records, until there are `capacity`."""
        records, zeros = self._allocate_records(capacity), np.zeros(capacity - len(self))
        records[: len(self)] = self.records
        self.records = records
        self._row_counts = np.append(self._row_counts, zeros)
        self._rounding_variances = np.append(self._rounding_variances, zeros)

    def add_rows(self, columns: WeightedColumns, rows: RowGroups, indices: IndexArray) -> None:
        """Add each row of `columns` to the group at `indices[code]`."""
        if not len(indices):
            return
        old_counts = self._row_counts[indices]
        if not columns.is_centered and (is_new := old_counts == 0).any():
            # Each group is shifted by one of its own rows, so its mean costs it no digits.
            origin_rows = rows.sample_rows[is_new]
            origins = np.column_stack([array[origin_rows] for array in columns.arrays])
            self.origin[indices[is_new]] = origins
        self._row_counts[indices] = new_counts = old_counts + rows.counts
        with np.errstate(all="ignore"):  # A value that is not finite is reported after the pass.
            if rows.run_starts is not None:
                self._add_runs(columns, rows.run_starts, indices)
                self._rounding_variances[indices] += new_counts**2
            elif len(rows.codes) >= _MIN_SEGMENT_ROWS_PER_GROUP * len(indices):
                self._add_segments(columns, rows.codes, indices)
            else:
                self._accumulate_rows(columns, indices.take(rows.codes))
                self._rounding_variances[indices] += (new_counts**3 - old_counts**3) / 3

    def _add_runs(self, columns: WeightedColumns, starts: IndexArray, indices: IndexArray) -> None:
        """Add the long run of rows from each of `starts` to its group, as one Gram matrix."""
        runs = starmap(slice, pairwise([*starts.tolist(), None]))
        for index, run in zip(indices.tolist(), runs, strict=True):
            arrays, weights, _is_centered = columns.take_rows(run)
            origin = self.origin[index]
            moments, low, high = accumulate_moments(arrays, weights, AffineBasis(origin))
            self._lower_moments[index] += moments
            np.fmin(self.low[index], low + origin, out=self.low[index])
            np.fmax(self.high[index], high + origin, out=self.high[index])

    def _add_segments(
        self, columns: WeightedColumns, codes: IndexArray, indices: IndexArray
    ) -> None:
        """Add the rows a segment at a time, since short sums round less."""
        partial = GroupMoments(self.column_count, len(indices))
        partial.records[:] = self.records[indices]
        step = max(_MIN_SEGMENT_ROWS_PER_GROUP * len(indices), _MIN_SEGMENT_ROWS)
        for start in range(0, len(codes), step):
            partial.records[:, _MOMENTS:] = 0
            segment = slice(start, start + step)
            partial._accumulate_rows(columns.take_rows(segment), codes[segment])
            self.records[indices, _MOMENTS:] += partial.records[:, _MOMENTS:]
            sample = codes[segment][::_SAMPLE_STRIDE]
            counts = np.bincount(sample, minlength=len(indices)) * float(_SAMPLE_STRIDE)
            self._rounding_variances[indices] += (counts**3 + self._row_counts[indices] ** 2) / 3
        self.records[indices, :_MOMENTS] = partial.records[:, :_MOMENTS]

    def _accumulate_rows(self, columns: WeightedColumns, codes: IndexArray) -> None:
        """Add each row to the record that its code indexes."""
        arrays, weights, _is_centered = columns
        kernel = None
        if self.column_count <= get_thresholds().max_kernel_columns:
            kernel = get_kernel(len(codes), self.column_count)
        if kernel:
            accumulate_group_records(kernel, arrays, weights, codes, self.records)
            return
        for rows in iter_row_chunks((len(codes), self.column_count), _CHUNK_CELLS):
            chunk = np.column_stack([array[rows] for array in arrays])
            self._add_chunk(chunk, None if weights is None else weights[rows], codes[rows])

    def add_groups(self, indices: IndexArray, other: GroupMoments) -> None:
        """Add each group of `other` to the one at its element of the distinct `indices`."""
        self._row_counts[indices] += other._row_counts
        self._rounding_variances[indices] += other._rounding_variances
        self._rounding_variances[indices] += self._row_counts[indices] ** 2
        for part in iter_row_chunks((len(indices), self.records[:1].size), _CHUNK_CELLS):
            self._add_group_chunk(indices[part], other.take_groups(part))

    def _add_group_chunk(self, indices: IndexArray, other: GroupMoments) -> None:
        is_empty = self._lower_moments[indices, -1, -1] == 0
        self.origin[indices[is_empty]] = other.origin[is_empty]
        self.low[indices] = np.minimum(self.low[indices], other.low)
        self.high[indices] = np.maximum(self.high[indices], other.high)
        with np.errstate(all="ignore"):
            shifts = other.origin - self.origin[indices]
            self._lower_moments[indices] += _shift_moments(other.compute_moments(), shifts)

    def _add_chunk(self, chunk: NDArray[Any], weights: Vector | None, codes: IndexArray) -> None:
        """Implement `_accumulate_rows` in NumPy, by sorting the rows of `chunk` by group."""
        order = codes.argsort()
        codes, columns = codes[order], chunk.T.take(order, axis=1)
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        indices = codes[starts]
        self.low[indices] = np.fmin(self.low[indices], np.fmin.reduceat(columns, starts, 1).T)
        self.high[indices] = np.fmax(self.high[indices], np.fmax.reduceat(columns, starts, 1).T)
        shifted = np.ones((len(columns) + 1, len(codes)))
        np.subtract(columns, self.origin[codes].T, out=shifted[:-1])
        weighted = shifted if weights is None else shifted * weights[order]
        if shifted.size * len(shifted) > _MIN_PRODUCTS_PER_CALL * len(starts):
            for start, stop in pairwise([*starts.tolist(), len(codes)]):
                products = weighted[:, start:stop] @ shifted[:, start:stop].T
                self._lower_moments[codes[start]] += products
            return
        for row, values in enumerate(weighted):
            sums = np.add.reduceat(values * shifted[: row + 1], starts, axis=1)
            self._lower_moments[indices, row, : row + 1] += sums.T

    def _allocate_records(self, count: int) -> FloatArray:
        """Return `count` empty records, which start at a cache line."""
        height, width = self.get_record_shape(self.column_count)
        memory = np.zeros(count * height * width + 8)
        start = -memory.ctypes.data // 8 % 8
        records = memory[start : start + count * height * width].reshape(count, height, width)
        records[:, _LOW], records[:, _HIGH] = np.inf, -np.inf
        return records


def _shift_moments(moments: FloatArray, shifts: FloatArray) -> FloatArray:
    """Return the moments of (z + shift, 1) from those of (z, 1), for each group."""
    shifted = moments.copy()
    shifted[:, :-1] += shifts[:, :, None] * shifted[:, -1:]
    shifted[:, :, :-1] += shifted[:, :, -1:] * shifts[:, None]
    return shifted


def multiply_by_group(rows: FloatArray, matrices: FloatArray, codes: IndexArray) -> FloatArray:
    """Return each of `rows` times the one of `matrices` that its code indexes."""
    products = np.empty((len(rows), matrices.shape[2]))
    matrix_size = matrices[:1].size
    if len(rows) * matrix_size > _MIN_PRODUCTS_PER_CALL * min(len(matrices), len(rows)):
        for code, group_rows in split_rows_by_code(codes):
            products[group_rows] = rows.take(group_rows, 0) @ matrices[code]
    else:
        for chunk in iter_row_chunks((len(rows), matrix_size), _CHUNK_CELLS // 8):
            products[chunk] = np.einsum("ni,nij->nj", rows[chunk], matrices.take(codes[chunk], 0))
    return products
